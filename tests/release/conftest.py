import shlex
import shutil

import pytest

from tests.release.released import FIXTURES


@pytest.fixture
def fixtures(tmp_path, monkeypatch):
    """A copy of the fixtures, which is also the working folder."""
    folder = shutil.copytree(FIXTURES, tmp_path.resolve() / "fixtures")
    for record in folder.rglob("run.json"):
        record.write_text(record.read_text().replace("$FIXTURES", str(folder)))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def run(paracap, group, fixtures):
    """Run a command line among the fixtures, and return its JSON."""
    return lambda line: paracap(*shlex.split(line), "--json").json
