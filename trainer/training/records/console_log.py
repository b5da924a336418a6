"""A copy of a training's messages in its run's folder."""

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from paracap.data_shards.common.errors import SharedError, UserError, describe_error
from paracap.trainer.training.records.secrets import hide_secrets


class ConsoleLog(logging.Handler):
    """Holds the messages back until `open`, since the folder may turn out to be another's."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank
        self._path: Path | None = None
        self._waiting: list[str] = []
        self._last_error: BaseException | None = None

    def open(self, path: Path) -> None:
        self._path = path
        self._append()

    def emit(self, record: logging.LogRecord) -> None:
        self.write("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())

    def write(self, message: str) -> None:
        speaker = f"rank {self._rank}: " if self._rank else ""
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        self._waiting.append(f"{now} {speaker}{hide_secrets(message).strip()}\n")
        self._append()

    def write_error(self, error: BaseException) -> None:
        """Write why the training ends, once."""
        if error is self._last_error or (self._rank and isinstance(error, SharedError)):
            return
        self._last_error = error
        if isinstance(error, UserError | OSError):
            self.write(f"error: {describe_error(error)}")
        else:
            self.write(f"error: {''.join(traceback.format_exception(error))}")

    def _append(self) -> None:
        if self._path and self._waiting:
            text, self._waiting = "".join(self._waiting), []
            # A full disk is for the checkpoints to report.
            with suppress(OSError), self._path.open("ab") as stream:
                stream.write(text.encode(errors="backslashreplace"))


@contextmanager
def recording_console(rank: int) -> Iterator[ConsoleLog]:
    console, logger = ConsoleLog(rank), logging.getLogger("paracap")
    logger.addHandler(console)
    try:
        yield console
    except BaseException as error:
        console.write_error(error)
        raise
    finally:
        logger.removeHandler(console)
