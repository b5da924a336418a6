import pytest

from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.train import train
from tests.support import tiny_recipe


@pytest.fixture(scope="session")
def run(group, small_data, tmp_path_factory):
    stage = """stages=[{name: c, epochs: 12, tasks: {caption: {batch: 8}},
        optimizer: {learning_rate: 0.02}, validation: {every_steps: 99}}]"""
    out = tmp_path_factory.mktemp("exported") / "run"
    train(tiny_recipe(stage), Inputs(small_data), out, "zero2", group)
    return out


@pytest.fixture(scope="session")
def photos(small_data):
    return sorted((small_data.parent / "pictures/val").iterdir())
