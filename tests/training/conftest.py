import pytest

from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records import previews
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.support import tiny_recipe


@pytest.fixture
def run(group, small_data, tmp_path, monkeypatch):
    """Train the tiny recipe on one rank, within the test process."""
    monkeypatch.setattr(previews, "DRAWN", 0)  # They would take a third of the time.

    def start(*settings, out="run", data=small_data, text=(), first=None, config=None, stop=None):
        inputs = Inputs(data, text, first)
        train(tiny_recipe(*settings), inputs, tmp_path / out, config, group, stop)
        return RunFolder(tmp_path / out)

    return start
