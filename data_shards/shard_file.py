"""One shard: a WebDataset tar, and beside it an index of where each sample lies.

The offsets are not in the manifest, so that no process holds those of all shards.
"""

import io
import json
import os
import tarfile
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_shards.errors import UserError
from data_shards.files import file_sha256, read_versioned, replacing, write_json
from data_shards.manifest import REBUILD, Shard
from data_shards.records import Regions, Sample

FORMAT, VERSION = "paracap-shard-index", 1
MEMBERS = ("json", "features.npy", "boxes.npy")


def index_name(stem: str) -> str:
    return f"{stem}.index.json"


def _npy(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
    return buffer.getvalue()


def _members(sample: Sample) -> list[bytes]:
    assert sample.regions is not None
    width, height = sample.size
    text = {"id": sample.id, "file": sample.file, "width": width, "height": height}
    return [
        json.dumps({**text, "captions": sample.captions}, ensure_ascii=False).encode(),
        _npy(sample.regions.features.astype(np.float16)),
        _npy(sample.regions.boxes.astype(np.float32)),
    ]


def write_shard(
    folder: Path, stem: str, samples: Iterable[Sample], origin: dict[str, Any] | None = None
) -> Shard:
    """Write the tar, then its index. `origin` is stored as it stands after the last sample."""
    from webdataset import TarWriter  # It imports torch, which readers of shards can do without.

    path = folder / f"{stem}.tar"
    checksums: list[list[int]] = []
    captions = 0
    with replacing(path) as temporary:
        # No time stamps, so the same input gives the same bytes.
        with temporary.open("wb") as stream, TarWriter(stream, encoder=False, mtime=0) as writer:
            for sample in samples:
                members = _members(sample)
                # WebDataset cuts a key at its first dot, so a file name cannot be one.
                key = f"{stem}-{len(checksums):06d}"
                writer.write({"__key__": key, **dict(zip(MEMBERS, members, strict=True))})
                checksums.append([zlib.crc32(member) for member in members])
                captions += len(sample.captions)
        with tarfile.open(temporary) as tar:
            spans = {member.name: (member.offset_data, member.size) for member in tar}
    rows = [
        [
            [*spans[f"{stem}-{number:06d}.{member}"], checksum]
            for member, checksum in zip(MEMBERS, row, strict=True)
        ]
        for number, row in enumerate(checksums)
    ]
    size = path.stat().st_size
    shard = Shard(path.name, index_name(stem), len(rows), captions, size, file_sha256(path))
    index = {"format": FORMAT, "version": VERSION, "shard": asdict(shard), "origin": origin}
    write_json(folder / shard.index, {**index, "samples": rows}, indent=None)
    return shard


def read_index(path: Path) -> dict[str, Any]:
    return read_versioned(path, FORMAT, VERSION, REBUILD)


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
