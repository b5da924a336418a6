"""Reading what the release wrote, and comparing today's output with it."""

import json
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).with_name("fixtures")
ROUNDING = 1e-4  # Other processors add in another order.


def released(name):
    return json.loads((FIXTURES / name).read_text())


def copy_fixtures(parent):
    """Copy the fixtures into a folder, and point their runs at the copied shards."""
    folder = shutil.copytree(FIXTURES, parent.resolve() / "fixtures")
    for record in folder.rglob("run.json"):
        record.write_text(record.read_text().replace("$FIXTURES", str(folder)))
    return folder


def assert_includes(today, then, place="the output"):
    """Assert that `today` says all that `then` did. It may have more keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in today, f"{place} has lost the key {key}"
            assert_includes(today[key], value, f"{place}[{key!r}]")
    elif isinstance(then, list):
        assert len(today) == len(then), place
        for number, pair in enumerate(zip(today, then, strict=True)):
            assert_includes(*pair, f"{place}[{number}]")
    elif isinstance(then, float):
        assert today == pytest.approx(then, rel=ROUNDING, abs=ROUNDING), place
    elif isinstance(then, str):
        assert today == then.replace("$FIXTURES", str(Path.cwd())), place
    else:
        assert today == then, place
