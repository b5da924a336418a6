"""The output folder of `paracap shards`, which several parts may fill at once.

`.lock` guards the manifest and the reports, and `.lock.A-B` guards the shards from A up to B. Where
a file system has no locks, parts still do not collide: each has its own shards and temporary names.
"""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from paracap.data_shards.build.plan import Part
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.out_folder import LOCK, InUseError, locked, require_own_folder
from paracap.data_shards.extractors.base import describe, differences
from paracap.data_shards.format.manifest import LEFT_OUT_REPORT, MANIFEST, Manifest, read_manifest
from paracap.data_shards.format.shard_file import index_name


class ShardFolder:
    def __init__(self, path: Path, part: Part) -> None:
        require_own_folder(path, MANIFEST, LEFT_OUT_REPORT)
        self.path = path
        self.writer = f".{part.number}of{part.count}" if part.count > 1 else ""
        self._held = ExitStack()

    def close(self) -> None:
        with self.alone():
            self._held.close()

    def alone(self) -> AbstractContextManager[None]:
        """Wait until no other part is changing the manifest, the reports or the locks."""
        return locked(self.path / LOCK, wait=True)

    def _claims_of_others(self) -> list[tuple[range, InUseError]]:
        """Return the shards that other parts are making, and delete the locks of killed ones."""
        claims = []
        for path in self.path.glob(f"{LOCK}.[0-9]*-[0-9]*"):
            try:
                with locked(path):
                    path.unlink(missing_ok=True)
            except InUseError as error:
                claims.append((range(*map(int, path.suffix[1:].split("-"))), error))
        return claims

    def manifest(self) -> Manifest | None:
        exists = (self.path / MANIFEST).exists()
        return read_manifest(self.path, unfinished=True) if exists else None

    def indexes(self) -> set[str]:
        """Return the index files' names. Listing also makes NFS show other machines' new files."""
        return {name for name in os.listdir(self.path) if name.endswith(index_name(""))}

    def claim(self, wanted: Manifest, shards: range) -> None:
        """Lock some shards. The folder must have the same settings, or no shards yet."""
        with self.alone():
            earlier = self.manifest()
            cause = _other_setting(earlier, wanted) if earlier else None
            claims = self._claims_of_others()
            if earlier and cause and (earlier.complete or self.indexes() or claims):
                raise UserError(
                    f"{self.path} holds shards made with {cause}. Choose another --out, or "
                    "delete it."
                )
            for taken, in_use in claims:
                if set(taken) & set(shards):
                    raise in_use
            if shards:
                lock = self.path / f"{LOCK}.{shards.start}-{shards.stop}"
                self._held.enter_context(locked(lock))
                self._held.callback(lock.unlink, missing_ok=True)
            if cause or not earlier:
                wanted.save(self.path, self.writer)

    def discard(self, stems: Iterable[str], unfinished: Manifest) -> None:
        """Mark some shards and the folder as unfinished, until those shards are made again."""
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
