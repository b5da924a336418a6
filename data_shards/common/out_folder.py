"""Guard the folder of --out: it is new, empty or Paracap's own, and has one writer at a time."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import PARTIAL

LOCK = ".lock"


def require_own_folder(folder: Path, marker: str, *harmless: str) -> None:
    """Make an output folder, or see that it is empty or ours (it holds `marker`)."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    names = os.listdir(folder)
    ours = (LOCK, marker, *harmless)
    others = [
        name
        for name in names
        if name not in ours
        and not name.startswith(f"{LOCK}.")
        and not (name.startswith(ours) and name.endswith(PARTIAL))
    ]
    if others and not (folder / marker).exists():
        raise UserError(
            f"{folder} holds other files, such as {min(others)}. Give --out a new or empty folder."
        )


class InUseError(UserError):
    """Another process holds a lock of the folder."""


@contextmanager
def locked(path: Path, *, wait: bool = False) -> Iterator[None]:
    """Hold the lock of a file in an output folder. A process that is killed releases it."""
    # A soft lock would outlive a killed job, and block its successor on another node.
    lock = FileLock(path, blocking=wait, fallback_to_soft=False, preserve_lock_file=True)
    try:
        lock.acquire()
    except Timeout:
        raise InUseError(
            f"{path.parent} is in use by another Paracap process. Wait for it, or choose another "
            "--out."
        ) from None
    except OSError as error:
        # Some cluster file systems have no locks, which must not forbid the work.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claim_folder(folder: Path, marker: str, *harmless: str) -> Iterator[None]:
    """Hold the lock of an output folder, which must be new, empty or Paracap's own."""
    require_own_folder(folder, marker, *harmless)
    with locked(folder / LOCK):
        yield
