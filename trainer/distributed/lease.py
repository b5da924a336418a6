"""Keeps a second job out of a run's folder where file locks do not reach across nodes."""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

from paracap.data_shards.common.errors import UserError

LEASE = ".lease"
SECONDS_A_BEAT = 3.0
BEATS_AWAITED = 5


@contextmanager
def lease(folder: Path) -> Iterator[None]:
    """Hold a folder by writing a heartbeat into a file in it.

    The heartbeat is a counter that a second job watches, since the nodes' clocks may differ.
    """
    path, done = folder / LEASE, threading.Event()
    holder = f"{socket.gethostname()} {os.getpid()}"
    while True:
        try:
            with path.open("x") as stream:
                stream.write(holder)
            break
        except FileExistsError:
            _require_abandoned(path)
            path.unlink(missing_ok=True)

    def beat() -> None:
        for number in count():
            if done.wait(SECONDS_A_BEAT):
                return
            if _read(path)[:2] not in ([], holder.split()):  # This one was suspended too long.
                print(f"paracap: another training has taken {folder} over.", file=sys.stderr)
                os._exit(1)
            with suppress(OSError), path.open("r+") as stream:  # In place: the disk may be full.
                stream.write(f"{holder} {number}")

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        if _read(path)[:2] == holder.split():
            path.unlink()


def _read(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="replace").split()
    return []


def _require_abandoned(path: Path) -> None:
    first = _read(path)
    host, process, *_ = *first, "", ""
    if host == socket.gethostname() and process.isdigit() and not psutil.pid_exists(int(process)):
        return
    for _beat in range(BEATS_AWAITED):
        time.sleep(SECONDS_A_BEAT)
        if not path.exists():
            return
        if (now := _read(path)) and now != first:
            raise UserError(
                f"{path.parent} is in use by a training on {now[0]}. Wait for it, or choose "
                "another --out."
            )
