"""The output folder of `paracap shards`, which several parts may fill at once.

`.lock` guards the manifest and the reports, and `.lock.A-B` guards the shards from A up to B. Where
a file system has no locks, parts still do not collide: each has its own shards and temporary names.
"""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from paracap.data_shards.build.faults import Faults
from paracap.data_shards.build.plan import Part
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import PARTIAL
from paracap.data_shards.common.out_folder import LOCK, InUseError, locked, require_own_folder
from paracap.data_shards.extractors.base import describe, differences
from paracap.data_shards.format.manifest import LEFT_OUT_REPORT, MANIFEST, Manifest, read_manifest
from paracap.data_shards.format.shard_file import index_name

_WHOLE_UPDATE = 1_000_000  # An update's parts lock shares of this range, whatever its size.
_UPDATED = re.compile(r"(\w+-\d{6}\.[0-9a-f]{16})\.tar(\.partial)?")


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

    def stems(self) -> set[str]:
        """Return the shards that have an index. Listing also makes NFS show others' new files."""
        end = index_name("")
        return {name.removesuffix(end) for name in os.listdir(self.path) if name.endswith(end)}

    def claim(self, wanted: Manifest, shards: range) -> None:
        """Lock some shards of a first build. The folder must have its settings, or no shards."""
        with self.alone():
            earlier = self.manifest()
            cause = _other_setting(earlier, wanted) if earlier else None
            if earlier and earlier.source != wanted.source:
                cause = cause or "other captions or splits"
            claims = self._claims_of_others()
            if earlier and cause and (earlier.complete or self.stems() or claims):
                raise self._refusal(cause)
            self._lock(shards, claims)
            if cause or not earlier:
                wanted.save(self.path, self.writer)

    def claim_update(self, earlier: Manifest, wanted: Manifest, part: Part) -> bool:
        """Lock a part of an update. Return False if the manifest is no longer `earlier`."""
        if cause := _other_setting(earlier, wanted):
            raise self._refusal(cause)
        with self.alone():
            self._held.close()  # An attempt that another process has overtaken still has its lock.
            if self.manifest() != earlier:
                return False
            self._lock(part.share(_WHOLE_UPDATE), self._claims_of_others())
            return True

    def _refusal(self, cause: str) -> UserError:
        return UserError(
            f"{self.path} holds shards made with {cause}. Choose another --out, or delete it."
        )

    def _lock(self, shards: range, claims: list[tuple[range, InUseError]]) -> None:
        for taken, in_use in claims:
            if max(taken.start, shards.start) < min(taken.stop, shards.stop):
                raise in_use
        if shards:
            lock = self.path / f"{LOCK}.{shards.start}-{shards.stop}"
            self._held.enter_context(locked(lock))
            self._held.callback(lock.unlink, missing_ok=True)

    def discard(self, stems: Iterable[str]) -> None:
        """Mark some shards as unfinished, until they are made again."""
        for stem in stems:
            (self.path / index_name(stem)).unlink(missing_ok=True)

    def finish(self, manifest: Manifest, faults: Faults, stems: Collection[str]) -> None:
        """Make `manifest` the folder's data in one step, and then delete all shards but `stems`."""
        listed = (self.manifest() or manifest).stems
        faults.save(self.path / LEFT_OUT_REPORT, self.writer)
        faults.warn(self.path / LEFT_OUT_REPORT)
        manifest.left_out, manifest.complete = faults.counts, True
        manifest.save(self.path, self.writer)
        begun = (match[1] for name in os.listdir(self.path) if (match := _UPDATED.fullmatch(name)))
        self.remove(self.stems().union(listed, begun).difference(stems))

    def remove(self, stems: Iterable[str]) -> None:
        for stem in stems:  # The index goes last, so that after a kill the rest is still found.
            for name in (f"{stem}.tar", index_name(stem)):
                (self.path / f"{name}{PARTIAL}").unlink(missing_ok=True)
                (self.path / name).unlink(missing_ok=True)


def _other_setting(earlier: Manifest, wanted: Manifest) -> str | None:
    if differences(earlier.extractor or {}, wanted.extractor or {}):
        return (
            f"another extractor ({describe(earlier.extractor)})" if earlier.extractor else "--text"
        )
    if earlier.shard_size != wanted.shard_size:
        return f"--shard-size {earlier.shard_size}"
    return None
