import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import make_scene_shards
from trainer.commands import main

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# The tests' runs must never reach the user's own tracking server.
for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]

SLOWEST = ("launched", "default_training", "faults", "constrained_run", "gpu_path", "bench")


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
def world(tmp_path_factory):
    """One rank in the test process, for what needs the engine but no launcher."""
    from trainer.training.rendezvous import join_world

    with pytest.MonkeyPatch.context() as patch, join_world() as joined:
        store = tmp_path_factory.mktemp("mlflow")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}/mlflow.db")
        patch.chdir(store)
        yield joined


@pytest.fixture(autouse=True)
def _plain_logging():
    """`main` takes the project's loggers over, which would hide later records from caplog."""
    yield
    for package in ("trainer", "data_shards"):
        logger = logging.getLogger(package)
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

    from data_shards import products

    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(products, "ONEDNN_IS_FASTER", True)
    monkeypatch.setattr(products, "_LEAST_ROWS", 1)
    monkeypatch.setattr(products, "_LEAST_MULTIPLICATIONS", 1)


@pytest.fixture(params=["mkl", "onednn"])
def either_library(request, monkeypatch):
    monkeypatch.setattr("data_shards.products.ONEDNN_IS_FASTER", False)
    if request.param == "onednn":
        request.getfixturevalue("onednn")
