"""Check every byte of a data set against its manifest and indexes."""

import hashlib
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.manifest import REBUILD, Shard
from paracap.data_shards.format.shard_file import read_index
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.shard_reader import check_size
from paracap.data_shards.load.storage import Storage


def find_damage(dataset: Dataset) -> list[str]:
    """Return a sentence for each fault, so that one pass names all that must be mended."""
    shards = [shard for shards in dataset.manifest.splits.values() for shard in shards]
    faults = []
    with Progress("Verifying", len(shards), "shards") as progress:
        for shard in shards:
            fault = _fault(dataset.storage, shard)
            if fault and dataset.storage.is_remote:  # It may have come about on the way.
                fault = _fault(dataset.storage, shard)
            faults += [fault] if fault else []
            progress.advance()
    return faults


def _fault(storage: Storage, shard: Shard) -> str | None:
    try:
        _verify(storage, shard)
    except FileNotFoundError:  # Some servers tell no sizes, so it shows only now.
        return f"{storage.name}/{shard.file} is missing."
    except UserError as error:
        return str(error).removesuffix(f" {REBUILD}")
    return None


def _verify(storage: Storage, shard: Shard) -> None:
    check_size(storage, shard)
    digest = hashlib.sha256()

    def pieces() -> Iterator[bytes]:
        for piece in storage.pieces(shard.file, shard.bytes):
            digest.update(piece)
            yield piece

    damaged = _damaged_samples(_members(storage, shard), pieces())
    if digest.hexdigest() != shard.sha256:
        place = f"{len(damaged):,} sample(s), first in number {min(damaged)}" if damaged else ""
        raise UserError(f"{storage.name}/{shard.file} is damaged in {place or 'a header'}.")
    if damaged:
        raise UserError(f"{storage.name}/{shard.index} is damaged at sample {min(damaged)}.")


def _members(storage: Storage, shard: Shard) -> list[tuple[int, int, int, int]]:
    """Return the offset, size, checksum and sample of each member, in the tar's order."""
    index = storage.parse(shard.index, read_index)
    try:
        if index["shard"] != asdict(shard) or len(index["samples"]) != shard.images:
            raise ValueError("it does not agree with the manifest")
        return sorted(
            (int(offset), int(size), int(checksum), number)
            for number, sample in enumerate(index["samples"])
            for offset, size, checksum in sample
        )
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise UserError(f"{storage.name}/{shard.index} is damaged ({error}).") from None


def _damaged_samples(members: list[tuple[int, int, int, int]], pieces: Iterator[bytes]) -> set[int]:
    waiting, damaged = deque(members), set()
    start = running = 0  # Of the piece, and the checksum so far of a member that spans several.
    for piece in pieces:
        while waiting:
            offset, size, checksum, sample = waiting[0]
            running = zlib.crc32(piece[max(offset - start, 0) : offset + size - start], running)
            if offset + size > start + len(piece):
                break
            if running != checksum:
                damaged.add(sample)
            running = 0
            waiting.popleft()
        start += len(piece)
    return damaged | {sample for *_, sample in waiting}
