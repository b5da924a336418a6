"""Training outside the checkout, from a wheel and from a git URL."""

import shutil
import sys
import sysconfig
import venv

import pytest

from tests.support import OFFLINE, ROOT, contents, deepspeed_command, run_to_end

SOURCES = ["paracap", "trainer", "data_shards", "ds_configs", "slurm"]
pytestmark = pytest.mark.slow


def source_files(package, *left_out):
    return {name: one for name, one in contents(package).items() if name.suffix not in left_out}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_paracap_trains(way, small_data, tmp_path):
    source, home = tmp_path / "source", tmp_path / "venv"
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        run_to_end([sys.executable, "-m", "pip", "wheel", *OFFLINE, str(source)], tmp_path)
        (requirement,) = map(str, tmp_path.glob("paracap-*.whl"))
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
            run_to_end(["git", *words], source)
        requirement = f"git+file://{source}"

    # The new environment borrows our libraries, but not the link to the checkout among them.
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = str(home / "bin/python")
    run_to_end(
        [python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement], tmp_path
    )
    shutil.rmtree(source)
    for name in ("trainer", "data_shards"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('A module of the user was run.')")
    if way == "git":
        run_to_end([python, "-c", "from paracap import Captioner"], tmp_path)

    short = [word for stage in range(3) for word in ("--set", f"stages.{stage}.max_steps=2")]
    words = ["train", "--data", str(small_data), *short]
    if way == "wheel":  # The launcher starts the ranks with its own Python.
        launcher = deepspeed_command(2, "--module", "paracap", *words, "--deepspeed")
        done = run_to_end([python, *launcher], tmp_path)
    else:
        done = run_to_end([str(home / "bin/paracap"), *words], tmp_path)
    config = "zero2" if way == "wheel" else "zero0"  # One rank has nothing to partition.
    assert f"from {packages}/paracap/trainer/ds_configs/{config}.json" in done.stderr
    assert (tmp_path / "runs/flickr8k/model/model.safetensors").is_file()
    run_to_end(["bash", "-n", str(packages / "paracap/trainer/slurm/pretrain.sh")], tmp_path)

    # The model carries Paracap's code, for the environment that mlflow builds.
    (wheel,) = tmp_path.glob("runs/flickr8k/model/wheels/*.whl")
    install = [python, "-m", "pip", "install", *OFFLINE, "--target", "carried", str(wheel)]
    run_to_end(install, tmp_path)
    code = source_files(packages / "paracap", ".pyc", ".sh", ".json")  # Users edit those two.
    assert source_files(tmp_path / "carried/paracap", ".pyc") == code
