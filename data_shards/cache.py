"""A bounded local copy of the parts of remote files that have been read.

A copy is a sparse file. Readers test what they get by its checksum, which a hole fails, so any
number of processes share the cache without locks or records.
"""

import logging
import math
import os
from contextlib import suppress
from pathlib import Path

from data_shards.errors import UserError

log = logging.getLogger(__name__)

DEFAULT_GB = 10.0
SLACK = 0.02  # The share of the limit that a process writes between two looks at the total.
_BLOCK = 4096


class Cache:
    def __init__(self, folder: Path, limit: float) -> None:
        self.folder, self.limit = folder, limit
        self._unchecked = math.inf
        self._has_failed = False

    @classmethod
    def from_environment(cls) -> "Cache":
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = os.environ.get("PARACAP_CACHE") or Path(home, "paracap")
        written = os.environ.get("PARACAP_CACHE_GB") or str(DEFAULT_GB)
        with suppress(ValueError):
            if float(written) >= 0:
                return cls(Path(folder), float(written) * 1e9)
        raise UserError(f"PARACAP_CACHE_GB is '{written}'. Set it to a number, such as 50.")

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.cached"

    def read(self, key: str, offset: int = 0, size: int = -1) -> bytes:
        try:
            with self._path(key).open("rb", buffering=0) as stream:
                stream.seek(offset)
                content = stream.read(size)
                os.utime(stream.fileno())
        except OSError:
            return b""
        return content

    def write(self, key: str, offset: int, content: bytes) -> None:
        needed = len(content) + 2 * _BLOCK
        if needed > (1 - SLACK) * self.limit:
            return
        try:
            self._unchecked += needed
            if self._unchecked > SLACK * self.limit:
                self._unchecked = 0
                self._shrink((1 - SLACK) * self.limit - needed)
            descriptor = os.open(self._path(key), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.pwrite(descriptor, content, offset)
            finally:
                os.close(descriptor)
        except OSError as error:
            if not self._has_failed:
                log.warning(
                    f"Cannot write to the cache {self.folder} ({error.strerror}), so samples are "
                    "fetched each time. Set PARACAP_CACHE to a folder with room."
                )
            self._has_failed = True

    def _shrink(self, target: float) -> None:
        """Drop the copies that have been unused the longest."""
        self.folder.mkdir(parents=True, exist_ok=True)
        copies = []
        for path in self.folder.glob("*.cached"):
            with suppress(FileNotFoundError):  # Another process is shrinking it too.
                status = path.stat()
                copies.append((status.st_mtime, status.st_blocks * 512, path))
        total = sum(size for _, size, _ in copies)
        for _, size, path in sorted(copies):
            if total <= target:
                break
            path.unlink(missing_ok=True)
            total -= size
