"""What a folder of shards holds before an update."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from paracap.data_shards.build.folder import ShardFolder
from paracap.data_shards.build.making import Finished, read_finished, read_indexed
from paracap.data_shards.build.plan import StoredSample, split_of
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import file_sha256, read_versioned, write_json
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.manifest import FORMER_SPLITS, OVERLAP_REPORT, Manifest, Shard
from paracap.data_shards.load.local import LocalStorage
from paracap.data_shards.load.shard_reader import ShardReader

FORMAT, VERSION = "paracap-former-splits", 1


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """A stored sample. Of one in a damaged tar, only what the index says is known."""

    stem: str
    key: str  # Its id as text.
    checksum: str  # Empty for text alone.
    has_captions: bool
    id: int | str | None = None
    file: str | None = None
    captions: int | None = None  # Their hash.

    @property
    def split(self) -> str:
        return split_of(self.stem)


@dataclass(frozen=True)
class OldShard:
    shard: Shard
    entries: list[Entry]
    is_intact: bool
    left_out: set[str]  # The ids of the pictures that were dealt to it, and are not stored.


class Inventory:
    def __init__(self, folder: ShardFolder, manifest: Manifest) -> None:
        """Read and verify every shard, also those that a stopped command has left."""
        self._folder = folder
        self.intact: dict[str, Finished] = {}  # By the shard's stem.
        stems = sorted(folder.stems())
        with Progress("Checking", len(stems), "shards") as progress:
            for stem in stems:
                with suppress(FileNotFoundError):
                    one = read_finished(folder.path, stem)
                    if one and file_sha256(folder.path / one.shard.file) == one.shard.sha256:
                        self.intact[stem] = one
                progress.advance()
        self.samples = {
            checksum: StoredSample(one.shard, number, checksum)
            for one in self.intact.values()
            for number, checksum in enumerate(one.stored.values())
        }
        listed = (shard for shards in manifest.splits.values() for shard in shards)
        self.shards = {shard.stem: self._read(shard) for shard in listed}
        self.entries = [entry for old in self.shards.values() for entry in old.entries]
        self.former_splits = _read_former_splits(folder.path / FORMER_SPLITS)
        self.dropped_copies = _read_overlaps(folder.path / OVERLAP_REPORT)

    def _read(self, shard: Shard) -> OldShard:
        stem, has_captions = shard.stem, bool(shard.captions)
        found = self.intact.get(stem) or read_indexed(self._folder.path, stem)
        if found is None:
            return OldShard(shard, [], False, set())
        if stem in self.intact and found.shard == shard:
            with suppress(UserError):
                return OldShard(shard, self._entries(found), True, set())
        # A tar that disagrees with its index or the manifest is no source of features.
        self.intact.pop(stem, None)
        for checksum in found.stored.values():
            if checksum in self.samples and self.samples[checksum].shard.stem == stem:
                del self.samples[checksum]
        entries = [Entry(stem, *pair, has_captions) for pair in found.stored.items()]
        return OldShard(shard, entries, False, {*found.unusable, *found.duplicates})

    def _entries(self, found: Finished) -> list[Entry]:
        shard, entries = found.shard, []
        reader, stem = ShardReader(LocalStorage(self._folder.path), shard), shard.stem
        for number in range(shard.images):
            sample = reader.read(number, False)
            key, captions = str(sample.id), hash(tuple(sample.captions))
            known = key, found.stored.get(key, ""), bool(sample.captions)
            entries.append(Entry(stem, *known, sample.id, sample.file, captions))
        return entries

    def remember_splits(self, staying: set[str]) -> None:
        """Record the split of each picture that leaves the data, in case it comes back."""
        known = {e.checksum: e.split for e in self.entries if e.checksum and e.has_captions}
        leaving = {key: split for key, split in known.items() if key not in staying}
        if leaving:
            document = {
                "format": FORMAT,
                "version": VERSION,
                "splits": self.former_splits | leaving,
            }
            write_json(self._folder.path / FORMER_SPLITS, document, None, self._folder.writer)


def _read_former_splits(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    fix = "Copy it again, or delete it, which forgets the splits of removed pictures."
    splits = read_versioned(path, FORMAT, VERSION, fix).get("splits")
    if not isinstance(splits, dict) or not all(str(one).isidentifier() for one in splits.values()):
        raise UserError(f"{path} is damaged. {fix}")
    return splits


def _read_overlaps(path: Path) -> set[tuple[str, str]]:
    """Return the split and the name of each copy of a picture that the input had in two splits."""
    if not path.exists():
        return set()
    try:
        rows = map(json.loads, path.read_bytes().splitlines())
        return {(copy["split"], copy["file"]) for row in rows for copy in row}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Copy it again, or delete it.") from None
