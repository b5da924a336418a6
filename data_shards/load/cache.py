"""A bounded local copy of the parts of remote files that have been read.

A copy is a sparse file. Readers test what they get by its checksum, which a hole fails, so
processes share the cache without locks or records.
"""

import logging
import math
import os
import threading
from contextlib import suppress
from pathlib import Path

from paracap.data_shards.common.errors import UserError

log = logging.getLogger(__name__)

DEFAULT_GB = 10.0
FULL = 0.9  # The share of the limit to which a process shrinks the cache.
PROCESSES = 32  # So many can write into the rest before each has looked at the total again.
_ROUNDING = 2 * 4096  # A write takes whole blocks of the disk, at both ends.


class Cache:
    def __init__(self, folder: Path, limit: float) -> None:
        self.folder, self._limit = folder, limit
        self._unchecked = math.inf
        self._is_failing = self._has_warned = False
        self._lock = threading.Lock()

    @classmethod
    def from_environment(cls) -> "Cache":
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        folder = os.path.expanduser(os.environ.get("PARACAP_CACHE") or f"{home}/paracap")
        written = os.environ.get("PARACAP_CACHE_GB") or str(DEFAULT_GB)
        with suppress(ValueError):
            if float(written) >= 0:
                return cls(Path(folder), float(written) * 1e9)
        raise UserError(f"PARACAP_CACHE_GB is '{written}'. Set it to a number, such as 50.")

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.cached"

    def _fits(self, size: int) -> bool:
        return size + _ROUNDING <= FULL * self._limit

    def holds(self, size: int) -> bool:
        """Tell whether so many bytes can be expected to stay in the cache once they are written."""
        return self._fits(size) and not self._is_failing

    def read(self, key: str, offset: int, size: int) -> bytes:
        """Return cached bytes. What was never written comes back as zeros, or is missing."""
        content = b""
        with suppress(OSError), self._path(key).open("rb", buffering=0) as stream:
            content = os.pread(stream.fileno(), size, offset)
            os.utime(stream.fileno())
        return content

    def write(self, key: str, offset: int, content: bytes) -> None:
        if not self._fits(len(content)):
            return
        with self._lock:
            try:
                self._make_room(len(content) + _ROUNDING)
                with open(os.open(self._path(key), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
                    copy.seek(offset)
                    copy.write(content)
                self._is_failing = False
            except OSError as error:
                if not self._has_warned:
                    log.warning(
                        f"Cannot write to the cache {self.folder} ({error.strerror}), so samples "
                        "are fetched each time. Set PARACAP_CACHE to a folder with room."
                    )
                self._is_failing = self._has_warned = True

    def _make_room(self, needed: int) -> None:
        """Evict the least recently used copies until `needed` bytes fit."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._unchecked += needed
        if self._unchecked <= (1 - FULL) / PROCESSES * self._limit:
            return
        self._unchecked, copies = 0, []
        for path in self.folder.glob("*.cached"):
            with suppress(FileNotFoundError):  # Another process is dropping copies too.
                status = path.stat()
                copies.append((status.st_mtime, status.st_blocks * 512, path))
        total = needed + sum(size for _, size, _ in copies)
        for _, size, path in sorted(copies):
            if total <= FULL * self._limit:
                break
            path.unlink(missing_ok=True)
            total -= size
