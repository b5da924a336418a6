"""Requests to stop. They only set a flag, which the loop shares, so all ranks save at one step."""

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import psutil

from paracap.data_shards.common.errors import SharedError
from paracap.data_shards.common.files import write_text

WARNING = signal.SIGUSR1
SIGNALS = (signal.SIGINT, signal.SIGTERM, WARNING)
OUR_LAUNCHER = "PARACAP_LAUNCHER"
STATUS_FILE = "PARACAP_STATUS_FILE"


class StoppedError(SharedError):
    """A signal ended the training, after a save."""


class StopRequest:
    """Records that a signal has come, or that the launcher has died."""

    def __init__(self) -> None:
        self.signalled = False
        self._launchers = _launchers()

    @property
    def made(self) -> bool:
        return self.signalled or not all(map(_is_alive, self._launchers))

    def _record_signal(self, number: int, frame: FrameType | None) -> None:
        self.signalled = True

    @contextmanager
    def catching(self, numbers: Iterable[int]) -> Iterator[None]:
        earlier = {number: signal.signal(number, self._record_signal) for number in numbers}
        signal.pthread_sigmask(signal.SIG_UNBLOCK, earlier)  # Our launcher holds them until now.
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _launchers() -> list[psutil.Process]:
    """Find the launcher's processes, whose death counts as a request to stop.

    Ranks would outlive them, since `deepspeed` dies of SIGTERM without passing it on.
    """
    try:
        parents = psutil.Process().parents()
        if parents and "deepspeed.launcher.launch" in parents[0].cmdline():
            return parents[:2]
    except psutil.Error:
        return []
    return [parent for parent in parents[:1] if str(parent.pid) == os.environ.get(OUR_LAUNCHER)]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def telling_status() -> Iterator[None]:
    """Write how the training ended into a batch script's file, as launchers garble exit codes."""
    status = "failed"
    try:
        yield
        status = "finished"
    except StoppedError:
        status = "saved"
        raise
    finally:
        tell_status(status)


def tell_status(status: str) -> None:
    if (path := os.environ.get(STATUS_FILE)) and os.environ.get("RANK", "0") == "0":
        write_text(Path(path), f"{status}\n")
