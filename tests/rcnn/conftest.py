import functools

import pytest


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    """A narrow detector of each kind, made once."""
    from tests.rcnn.library import SeededDetector

    return functools.cache(lambda kind: SeededDetector(kind, tmp_path_factory.mktemp(kind)))
