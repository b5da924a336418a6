import pytest

from tests.release.released import copy_fixtures


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Work in a folder that has shards, models and runs, so that nothing needs training."""
    monkeypatch.chdir(folder := copy_fixtures(tmp_path))
    return folder
