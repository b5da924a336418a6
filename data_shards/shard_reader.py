"""Reading one shard's samples by their offsets."""

import json
import os
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_shards.errors import UserError
from data_shards.manifest import REBUILD, Shard
from data_shards.records import Regions, Sample
from data_shards.shard_file import MEMBERS, read_index


def check_size(folder: Path, shard: Shard) -> None:
    path = folder / shard.file
    if not path.is_file():
        raise UserError(f"{path} is missing. {REBUILD}")
    if (size := path.stat().st_size) != shard.bytes:
        fault = "cut off" if size < shard.bytes else "changed"
        raise UserError(f"{path} is {fault}: {size:,} bytes instead of {shard.bytes:,}. {REBUILD}")


class ShardReader:
    """Reads samples by offset, and checks every byte that it reads."""

    def __init__(self, folder: Path, shard: Shard) -> None:
        self._descriptor = -1
        self._path = folder / shard.file
        index = read_index(folder / shard.index)
        if index.get("shard") != asdict(shard):
            raise UserError(f"{folder / shard.index} is the index of another shard. {REBUILD}")
        self._spans = np.array(index["samples"], np.int64)  # [samples, members, 3]
        check_size(folder, shard)
        self._descriptor = os.open(self._path, os.O_RDONLY)

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def _member(self, number: int, member: int) -> bytes:
        offset, size, checksum = self._spans[number, member].tolist()
        content = os.pread(self._descriptor, size, offset)
        if zlib.crc32(content) != checksum:
            raise UserError(
                f"{self._path} is damaged at byte {offset:,} (sample {number}, "
                f"{MEMBERS[member]}). {REBUILD}"
            )
        return content

    def read(self, number: int, with_regions: bool) -> Sample:
        text = json.loads(self._member(number, 0))
        regions = None
        if with_regions:
            boxes = _npy_values(self._member(number, 2), "<f4").reshape(-1, 4)
            features = _npy_values(self._member(number, 1), "<f2").reshape(len(boxes), -1)
            regions = Regions(features, boxes)
        size = (text["width"], text["height"])
        return Sample(text["id"], text["file"], size, text["captions"], regions)


def _npy_values(content: bytes, dtype: str) -> NDArray[Any]:
    """Skip the header: parsing it costs more than the read, and the format fixes the type."""
    return np.frombuffer(content, dtype, offset=10 + int.from_bytes(content[8:10], "little"))
