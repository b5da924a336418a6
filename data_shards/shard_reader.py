"""Reading one shard's samples by their offsets."""

import json
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_shards.errors import UserError
from data_shards.manifest import REBUILD, Shard
from data_shards.records import Regions, Sample
from data_shards.shard_file import read_index
from data_shards.storage import Storage


def check_size(storage: Storage, shard: Shard) -> None:
    path = f"{storage.name}/{shard.file}"
    try:
        size = storage.size(shard.file)
    except FileNotFoundError:
        raise UserError(f"{path} is missing. {REBUILD}") from None
    if size is not None and size != shard.bytes:
        fault = "cut off" if size < shard.bytes else "changed"
        raise UserError(f"{path} is {fault}: {size:,} bytes instead of {shard.bytes:,}. {REBUILD}")


class ShardReader:
    """It checks every byte that it returns."""

    def __init__(self, storage: Storage, shard: Shard) -> None:
        self._storage, self._shard = storage, shard
        index, place = storage.parse(shard.index, read_index, shard.sha256), storage.name
        if index.get("shard") != asdict(shard):
            raise UserError(f"{place}/{shard.index} is the index of another shard. {REBUILD}")
        try:
            self._spans = np.array(index["samples"], np.int64).reshape(shard.images, -1, 3)
            ends = self._spans[..., 0] + self._spans[..., 1]
            if self._spans.min() < 0 or ends.max() > shard.bytes:
                raise ValueError("an offset lies outside the tar")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise UserError(f"{place}/{shard.index} is damaged ({error}). {REBUILD}") from None
        self._read_range = storage.ranges(shard.file, shard.bytes, shard.sha256)

    def _members(self, number: int, count: int) -> list[memoryview]:
        """The sample's first `count` members, in one read."""
        spans = self._spans[number, :count].tolist()
        start, end = min(spans)[0], sum(max(spans)[:2])

        def split(content: memoryview) -> list[memoryview]:
            return [content[offset - start : offset - start + size] for offset, size, _ in spans]

        def is_whole(content: memoryview) -> bool:
            return list(map(zlib.crc32, split(content))) == [checksum for *_, checksum in spans]

        if (content := self._read_range(start, end - start, is_whole)) is None:
            check_size(self._storage, self._shard)
            raise UserError(
                f"{self._storage.name}/{self._shard.file} is damaged at byte {start:,} or after "
                f"(sample {number}). {REBUILD}"
            )
        return split(content)

    def read(self, number: int, with_regions: bool) -> Sample:
        described, *arrays = self._members(number, 3 if with_regions else 1)
        text, regions = json.loads(str(described, "utf-8")), None
        if arrays:
            boxes = _npy_values(arrays[1], "<f4").reshape(-1, 4)
            regions = Regions(_npy_values(arrays[0], "<f2").reshape(len(boxes), -1), boxes)
        size = (text["width"], text["height"])
        return Sample(text["id"], text["file"], size, text["captions"], regions)


def _npy_values(content: memoryview, dtype: str) -> NDArray[Any]:
    """Skip the header: parsing it costs more than the read, and the format fixes the type."""
    return np.frombuffer(content, dtype, offset=10 + int.from_bytes(content[8:10], "little"))
