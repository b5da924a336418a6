"""Commands as Python functions.

Each runs in a process of its own, so that it can start ranks, catch signals and free a GPU's
memory, whatever the script or the notebook that calls it has done before.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from paracap.data_shards.common.errors import UserError

AnyPath = str | os.PathLike[str]
_OFF = {"meteor": "--no-meteor", "by_character": "--no-by-character"}  # These are on by default.
_TAKE_SEVERAL = ("data_weights", "features")  # Other flags are repeated.
_LINES_KEPT = 200


def shards(*captions: AnyPath, **flags: Any) -> dict[str, Any]:
    """Run `paracap shards`, as in shards("captions.csv", images="photos", out="data")."""
    return _run("shards", captions, flags)


def train(**flags: Any) -> dict[str, Any]:
    """Run `paracap train`, as in train(data="data", out="runs/mine", set={"seed": 1})."""
    return _run("train", (), flags)


def evaluate(*models: AnyPath, **flags: Any) -> dict[str, Any]:
    """Run `paracap evaluate`, as in evaluate("runs/mine", split="val", meteor=False)."""
    return _run("evaluate", models, flags)


def _words(name: str, value: Any) -> Iterator[str]:
    flag = "--from" if name == "from_" else f"--{name.replace('_', '-')}"
    if name in _OFF:
        yield from [_OFF[name]] * (value is False)
    elif value is True:
        yield flag
    elif isinstance(value, Mapping):
        for key, one in value.items():
            is_text = name != "set" or isinstance(one, os.PathLike)
            yield f"{flag}={key}={one if is_text else json.dumps(one, ensure_ascii=False)}"
    elif isinstance(value, list | tuple):
        several = name in _TAKE_SEVERAL and value
        yield from [flag, *map(str, value)] if several else (f"{flag}={one}" for one in value)
    elif value is not None and value is not False:
        yield f"{flag}={value}"


def _run(command: str, paths: tuple[AnyPath, ...], flags: Mapping[str, Any]) -> dict[str, Any]:
    words = [word for name, value in flags.items() for word in _words(name, value)]
    words += ["--", *map(str, paths)] if paths else []
    # The safe path keeps a user's random.py in the working folder from being imported.
    line = [sys.executable, "-P", "-m", "paracap", command, "--json", *words]
    said: deque[str] = deque(maxlen=_LINES_KEPT)
    with (
        tempfile.TemporaryFile() as report,
        subprocess.Popen(line, stdout=report, stderr=subprocess.PIPE, errors="replace") as process,
    ):

        def pass_on() -> None:  # A notebook shows only what goes through sys.stderr.
            for text in process.stderr or ():
                said.append(text)
                print(text, end="", file=sys.stderr, flush=True)

        try:
            pass_on()
        except KeyboardInterrupt:
            if not os.isatty(0):  # A terminal has told the process itself.
                process.send_signal(signal.SIGINT)
            pass_on()  # A training saves before it ends.
            raise
        if process.wait() == 0:
            report.seek(0)
            return json.loads(report.read() or "{}")  # Only a launcher's first rank reports.
    output = "\n" + "".join(said)
    for mark in (f"\nparacap {command}: error: ", "\nparacap: error: ", "\nparacap: "):
        if mark in output:
            raise UserError(output.rpartition(mark)[2].strip())
    raise RuntimeError(f"paracap {command} ended with status {process.returncode}:{output}")
