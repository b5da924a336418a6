import json
import logging
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from paracap.trainer.commands import main
from tests.support import OFFLINE, ROOT, make_scene_shards, run_to_end

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# The tests' runs must never reach the user's own tracking server.
for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]
# Many tests demand equal results. `make check-gpu` is for a GPU.
os.environ |= {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu", "PARACAP_EXTRACTION": "fp32"}

SLOWEST = ("launched", "default_training", "faults", "constrained_run", "bench", "pretrained")


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that both workers end together."""
    places = {f"test_{name}.py": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.name, len(SLOWEST)))


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("PARACAP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PARACAP_TEST_DATA does not name a folder with flickr8k/ and samples/")
    return Path(folder)


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    return make_scene_shards(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A folder with a SigLIP, photos with captions and their shards, and other sentences."""
    from tests.colours import make_folder

    return make_folder(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def vision_language_model(tmp_path_factory):
    """A function from a family's name to the folder of a tiny random model."""
    from tests.pretrained_models import FAMILIES

    return cache(lambda family: FAMILIES[family](tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def installed_plugin(tmp_path_factory):
    """A folder for PYTHONPATH, into which pip has installed the example plug-in."""
    folder = tmp_path_factory.mktemp("plugin")
    install = ["pip", "install", *OFFLINE, "--target", str(folder), str(ROOT / "tests/plugin")]
    run_to_end([sys.executable, "-m", *install], folder)
    return folder


@pytest.fixture(scope="session")
def group(tmp_path_factory):
    """One rank in the test process, for what needs the engine but no launcher."""
    from paracap.trainer.distributed.rendezvous import join_process_group

    with pytest.MonkeyPatch.context() as patch, join_process_group() as joined:
        store = tmp_path_factory.mktemp("mlflow")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}/mlflow.db")
        patch.chdir(store)
        yield joined


@pytest.fixture(autouse=True)
def _plain_logging():
    """`main` takes the project's loggers over, which would hide later records from caplog."""
    yield
    logger = logging.getLogger("paracap")
    logger.handlers, logger.propagate = [], True


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def paracap(capsys):
    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def onednn(monkeypatch):
    """Every fp32 product goes the way of the large ones on an AMD processor with AVX-512."""
    import torch

    from paracap.data_shards.common import matmul

    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(matmul, "ONEDNN_IS_FASTER", True)
    monkeypatch.setattr(matmul, "_LEAST_ROWS", 1)
    monkeypatch.setattr(matmul, "_LEAST_MULTIPLICATIONS", 1)


@pytest.fixture
def fixed_shapes(monkeypatch):
    """The CPU decodes as a GPU does."""
    monkeypatch.setattr("paracap.trainer.models.stepping.SHRINKING_DEVICES", set())


@pytest.fixture(params=["shrinking", "fixed"])
def either_shapes(request):
    if request.param == "fixed":
        request.getfixturevalue("fixed_shapes")


@pytest.fixture(params=["mkl", "onednn"])
def either_library(request, monkeypatch):
    monkeypatch.setattr("paracap.data_shards.common.matmul.ONEDNN_IS_FASTER", False)
    if request.param == "onednn":
        request.getfixturevalue("onednn")
