"""Read one shard's samples by their offsets."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32  # Python's own would be the loader's largest cost.

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import REBUILD, Shard
from paracap.data_shards.format.records import Regions, Sample
from paracap.data_shards.format.shard_file import MEMBERS, read_index
from paracap.data_shards.load.storage import Storage

_HALF, _SINGLE = np.dtype("<f2"), np.dtype("<f4")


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
    """Reads samples, and checks every byte against its checksum. It is thread-safe."""

    def __init__(self, storage: Storage, shard: Shard) -> None:
        self._storage, self._shard = storage, shard
        self._spans = storage.parse(shard.index, partial(_read_spans, shard))
        try:
            self._tar = storage.open(shard)
        except FileNotFoundError:
            check_size(storage, shard)
            raise

    def _members(self, number: int, count: int) -> list[memoryview]:
        """Read a sample's first `count` members at once."""
        spans = self._spans[number, :count].tolist()
        start, end = min(spans)[0], sum(max(spans)[:2])
        members: list[memoryview] = []

        def is_intact(content: memoryview) -> bool:
            members.clear()
            for offset, size, checksum in spans:
                members.append(content[offset - start : offset - start + size])
                if crc32(members[-1]) != checksum:
                    return False
            return True

        try:
            if self._tar.read(start, end - start, is_intact) is not None:
                return members
        except FileNotFoundError:
            pass
        check_size(self._storage, self._shard)
        raise self._damage(number)

    def _damage(self, number: int) -> UserError:
        return UserError(
            f"{self._storage.name}/{self._shard.file} is damaged at byte "
            f"{self._spans[number, :, 0].min():,} or after (sample {number}). {REBUILD}"
        )

    def read(self, number: int, with_regions: bool) -> Sample:
        described, *arrays = self._members(number, len(MEMBERS) if with_regions else 1)
        try:
            text, regions = json.loads(str(described, "utf-8")), None
            if len(arrays) == 1:
                regions = Regions.of_picture(bytes(arrays[0]))
            elif arrays:
                boxes = _npy_values(arrays[1], _SINGLE).reshape(-1, 4)
                features = _npy_values(arrays[0], _HALF).reshape(len(boxes), -1)
                layout = json.loads(str(arrays[2], "utf-8")) if arrays[2:] else None
                regions = Regions(features, boxes, layout)
            size = (text["width"], text["height"])
            return Sample(text["id"], text["file"], size, text["captions"], regions)
        except (LookupError, TypeError, ValueError, RecursionError):
            raise self._damage(number) from None


def _read_spans(shard: Shard, path: Path) -> NDArray[np.int64]:
    """Return each member's offset, size and checksum from an index, as [samples, members, 3]."""
    index = read_index(path)
    if index.get("shard") != asdict(shard):
        raise UserError(f"{path} is the index of another shard. {REBUILD}")
    try:
        spans = np.array(index["samples"], np.int64).reshape(shard.images, -1, 3)
        if spans.min() < 0 or (spans[..., 1] > shard.bytes - spans[..., 0]).any():
            raise ValueError("an offset lies outside the tar")
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is damaged ({error}). {REBUILD}") from None
    return spans


def _npy_values(content: memoryview, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Read an array without parsing its header, which is slow. The format fixes the type."""
    return np.frombuffer(content, dtype, -1, 10 + content[8] + 256 * content[9])
