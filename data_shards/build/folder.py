"""The output folder, which several parts may fill at once.

Byte 0 of the lock file guards the manifest and the reports, and byte 1 + k guards shard k. Where a
file system has no locks, parts still do not collide: each has its own shards and temporary names.
"""

import errno
import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from paracap.data_shards.build.plan import Part
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.out_folder import LOCK, in_use, require_own_folder
from paracap.data_shards.extractors.base import describe, differences
from paracap.data_shards.format.manifest import LEFT_OUT_REPORT, MANIFEST, Manifest, read_manifest
from paracap.data_shards.format.shard_file import index_name


class ShardFolder:
    def __init__(self, path: Path, part: Part) -> None:
        require_own_folder(path, MANIFEST, LEFT_OUT_REPORT)
        self.path = path
        self.writer = f".{part.number}of{part.count}" if part.count > 1 else ""
        self._lock = (path / LOCK).open("a")

    def close(self) -> None:
        self._lock.close()

    def _set_lock(self, operation: int, start: int, length: int) -> bool:
        """False if another process has it. A length of 0 means all that follows."""
        try:
            fcntl.lockf(self._lock, operation, length, start)
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    @contextmanager
    def alone(self) -> Iterator[None]:
        self._set_lock(fcntl.LOCK_EX, 0, 1)
        try:
            yield
        finally:
            self._set_lock(fcntl.LOCK_UN, 0, 1)

    def manifest(self) -> Manifest | None:
        exists = (self.path / MANIFEST).exists()
        return read_manifest(self.path, unfinished=True) if exists else None

    def indexes(self) -> set[str]:
        """Listing the folder also makes an NFS client see other machines' new files."""
        return {name for name in os.listdir(self.path) if name.endswith(index_name(""))}

    def claim(self, wanted: Manifest, shards: range) -> None:
        """Take some shards of a folder that has the same settings, or nothing yet to lose."""
        with self.alone():
            earlier = self.manifest()
            cause = _other_setting(earlier, wanted) if earlier else None
            if earlier and cause:
                idle = self._set_lock(fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 0)
                self._set_lock(fcntl.LOCK_UN, 1, 0)
                if earlier.complete or self.indexes() or not idle:
                    raise UserError(
                        f"{self.path} holds shards made with {cause}. Choose another --out, or "
                        "delete it."
                    )
            taking = (fcntl.LOCK_EX | fcntl.LOCK_NB, 1 + shards.start, len(shards))
            if shards and not self._set_lock(*taking):
                raise in_use(self.path)
            if cause or not earlier:
                wanted.save(self.path, self.writer)

    def discard(self, stems: Iterable[str], unfinished: Manifest) -> None:
        """Until these shards are made again, nothing may take them or the folder for whole."""
        with self.alone():
            unfinished.save(self.path, self.writer)
            for stem in stems:
                (self.path / index_name(stem)).unlink(missing_ok=True)


def _other_setting(earlier: Manifest, wanted: Manifest) -> str | None:
    if differences(earlier.extractor or {}, wanted.extractor or {}):
        return (
            f"another extractor ({describe(earlier.extractor)})" if earlier.extractor else "--text"
        )
    if earlier.source != wanted.source:
        return "other captions or splits"
    if earlier.shard_size != wanted.shard_size:
        return f"--shard-size {earlier.shard_size}"
    return None
