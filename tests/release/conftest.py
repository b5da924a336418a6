import shlex

import pytest

from tests.release.released import copy_fixtures


@pytest.fixture
def fixtures(tmp_path, monkeypatch):
    """A copy of the fixtures, which is also the working folder."""
    folder = copy_fixtures(tmp_path)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def run(paracap, group, fixtures):
    """Run a command line among the fixtures, and return its JSON."""
    return lambda line: paracap(*shlex.split(line), "--json").json
