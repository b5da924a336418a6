PYTHON ?= $(firstword $(foreach minor,11 12 13,$(shell command -v python3.$(minor))) python3)
VENV := .venv
DETECTRON2 := .venv-detectron2
# The environment that is active, or else the checkout's own, or else the system's.
ACTIVE := $(firstword $(wildcard $(addsuffix /bin/python,$(VIRTUAL_ENV) $(CONDA_PREFIX) $(VENV))) python3)
PYTEST := OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: check-gpu train test test-long test-quick test-slurm test-detectron2 lint install

train: install
ifeq (,$(findstring --deepspeed,$(ARGS)))
	deepspeed trainer/main.py --deepspeed_config ds_configs/zero2.json $(ARGS)
else
	deepspeed trainer/main.py $(ARGS)
endif

test: install
	$(PYTEST) -m "not long" $(ARGS)

test-long: install
	$(PYTEST) -m long $(ARGS)

check-gpu:
	$(ACTIVE) -m paracap check $(ARGS)

test-quick: install
	$(PYTEST) -m "not slow and not long" $(ARGS)

test-detectron2: $(DETECTRON2)/.installed
	$(DETECTRON2)/bin/pytest tests/rcnn $(ARGS)

test-slurm: install
	tests/slurm/cluster.sh $(VENV)/bin/pytest tests/slurm $(ARGS)

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	@command -v $(PYTHON) >/dev/null || \
		{ echo "$(PYTHON) was not found. Install it, or run: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --editable ".[dev]"
	touch $@

# conda-forge's detectron2 brings its own Python and an older torch, so this one does not train.
$(DETECTRON2)/.installed: pyproject.toml
	@command -v micromamba >/dev/null || \
		{ echo "detectron2 IS NOT TESTED: micromamba was not found. Install it."; exit 1; }
	rm -rf $(DETECTRON2)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(DETECTRON2) --override-channels \
		--channel conda-forge "detectron2=0.6=cpu*" python=3.12 pip
	$(DETECTRON2)/bin/python -c 'import tomllib; \
		print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' \
		| grep -Ev '^(torch|deepspeed|mlflow)\b' > $(DETECTRON2)/requirements.txt
	$(DETECTRON2)/bin/pip install --quiet -r $(DETECTRON2)/requirements.txt hypothesis pytest
	$(DETECTRON2)/bin/pip install --quiet --no-deps --editable .
	touch $@
