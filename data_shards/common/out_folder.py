"""The folder of --out: it is new, empty or ours, and one command writes it at a time."""

import fcntl
import os
from pathlib import Path
from typing import IO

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
        n for n in names if n not in ours and not (n.startswith(ours) and n.endswith(PARTIAL))
    ]
    if others and not (folder / marker).exists():
        raise UserError(
            f"{folder} holds other files, such as {min(others)}. Give --out a new or empty folder."
        )


def in_use(folder: Path) -> UserError:
    return UserError(
        f"{folder} is in use by another Paracap process. Wait for it, or choose another --out."
    )


def claim_folder(folder: Path, marker: str, *harmless: str) -> IO[str]:
    """Lock an output folder that is new, empty or ours. Close to release."""
    require_own_folder(folder, marker, *harmless)
    lock = (folder / LOCK).open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise in_use(folder) from None
    except OSError:
        pass  # Some cluster file systems have no locks; that must not forbid the work.
    return lock
