"""METEOR 1.5, from the jar that pycocoevalcap ships.

The jar is driven from here because pycocoevalcap's wrapper waits for ever on a dead Java.
"""

import os
import re
import selectors
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from paracap.data_shards.common.errors import UserError
from paracap.trainer.metrics.java import JAVA_OPTIONS, packaged_file
from paracap.trainer.metrics.tokenization import LINE_BREAK

# The longest wait for any one answer. The first takes longest: Java loads its paraphrase table.
SILENCE_LIMIT_SECONDS = 300.0

_JAVA_OPTIONS = ("-Xmx2G", *JAVA_OPTIONS)
_METEOR_OPTIONS = ("-", "-", "-stdio", "-l", "en", "-norm")
_SEPARATOR = "|||"
_FIX = "Check that `java -version` works and that 2 GB of memory are free, or pass --no-meteor."


class MeteorUnavailableError(UserError):
    """METEOR gave no score. The message has the cause and the fix."""


def meteor_score(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    silence_limit: float = SILENCE_LIMIT_SECONDS,
) -> float:
    """Return the corpus METEOR of captions that are already tokenized and joined by spaces."""
    with _running_jar(silence_limit) as jar:
        statistics = []
        for candidate, group in zip(candidates, references, strict=True):
            jar.send(["SCORE", *map(_as_field, group), _as_field(candidate)])
            statistics.append(jar.receive_numbers())
        jar.send(["EVAL", *statistics])
        # One score for each image comes before that of the corpus.
        scores = [jar.receive_numbers() for _ in range(len(statistics) + 1)]
    if " " in scores[-1] or not 0 <= float(scores[-1]) <= 1:
        raise MeteorUnavailableError(f"Java gave {scores[-1]!r} as METEOR's score. {_FIX}")
    return float(scores[-1])


def java_version() -> str:
    """Return Java's version, after starting it with METEOR's heap but without the slow jar."""
    _find_jar()
    command = [_find_java(), *_JAVA_OPTIONS, "-version"]
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=SILENCE_LIMIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MeteorUnavailableError(f"Java did not start ({error}). {_FIX}") from error
    lines = (done.stderr + done.stdout).strip().splitlines() or [f"status {done.returncode}"]
    if done.returncode:
        raise MeteorUnavailableError(f"Java did not start ({' '.join(lines)[:300]}). {_FIX}")
    return next((line for line in lines if " version " in line), lines[0])


def _as_field(caption: str) -> str:
    return LINE_BREAK.sub(" ", caption).replace(_SEPARATOR, "")


class _Jar:
    """Exchanges lines with Java, with a time limit on every write and read."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes], limit: float) -> None:
        assert process.stdin is not None and process.stdout is not None
        self._input, self._output = process.stdin.fileno(), process.stdout.fileno()
        os.set_blocking(self._input, False)
        self._process = process
        self._log = log
        self._limit = limit
        self._unread = b""

    def send(self, fields: Sequence[str]) -> None:
        line = f" {_SEPARATOR} ".join(fields) + "\n"
        unsent = memoryview(line.encode(errors="replace"))
        while unsent:
            self._wait(self._input, selectors.EVENT_WRITE)
            try:
                unsent = unsent[os.write(self._input, unsent) :]
            except BrokenPipeError:
                raise self._death() from None

    def receive_numbers(self) -> str:
        while b"\n" not in self._unread:
            self._wait(self._output, selectors.EVENT_READ)
            received = os.read(self._output, 4096)
            if not received:
                raise self._death()
            self._unread += received
        line, self._unread = self._unread.split(b"\n", 1)
        answer = line.decode(errors="replace").strip()
        if not all(re.fullmatch(r"\d+(\.\d+)?(E-?\d+)?", field) for field in answer.split(" ")):
            raise MeteorUnavailableError(
                f"Java answered {answer[:200]!r} where METEOR's numbers belong. {_FIX}"
            )
        return answer

    def _wait(self, descriptor: int, event: int) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(descriptor, event)
            if not selector.select(self._limit):
                raise MeteorUnavailableError(
                    f"Java did not answer for {self._limit:g} s and was stopped. {_FIX}"
                )

    def _death(self) -> MeteorUnavailableError:
        try:
            status = f"exit status {self._process.wait(timeout=5)}"
        except subprocess.TimeoutExpired:
            status = "it closed its pipe"
        self._log.seek(0)
        message = " ".join(self._log.read(400).decode(errors="replace").split())
        cause = f"{status}: {message}" if message else status
        return MeteorUnavailableError(f"Java stopped before METEOR was done ({cause}). {_FIX}")


@contextmanager
def _running_jar(silence_limit: float) -> Iterator[_Jar]:
    command = [_find_java(), *_JAVA_OPTIONS, "-jar", str(_find_jar()), *_METEOR_OPTIONS]
    # Java writes crash reports into its working folder. A file, unlike a pipe, never fills up.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        except OSError as error:
            raise MeteorUnavailableError(f"Java did not start ({error}). {_FIX}") from error
        with process:
            try:
                yield _Jar(process, log, silence_limit)
            finally:
                process.kill()


def _find_java() -> str:
    java = shutil.which("java")
    if java is None:
        raise MeteorUnavailableError(
            "METEOR needs Java, and there is no `java` on PATH. "
            "Install a Java runtime (on Debian: default-jre-headless), or pass --no-meteor."
        )
    return os.path.abspath(java)


def _find_jar() -> Path:
    if jar := packaged_file("meteor", "meteor-1.5.jar"):
        return jar
    raise MeteorUnavailableError(
        "METEOR needs the jar that comes with pycocoevalcap, which is not installed. "
        "Run `pip install pycocoevalcap`, or pass --no-meteor."
    )
