"""Write one shard: a WebDataset tar, and beside it an index of where each sample lies.

The offsets are not in the manifest, so that no process holds those of all shards.
"""

import io
import json
import tarfile
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.common.files import file_sha256, read_versioned, replacing, write_json
from paracap.data_shards.format.manifest import REBUILD, Shard
from paracap.data_shards.format.records import Sample

FORMAT, VERSION = "paracap-shard-index", 1
# Text shards have the first alone, and only a vision-language model's have the last.
MEMBERS = ("json", "features.npy", "boxes.npy", "layout.json")
PICTURE_MEMBERS = ("json", "jpg")  # Of shards that hold the pictures themselves.


def index_name(stem: str) -> str:
    return f"{stem}.index.json"


def member_names(count: int) -> tuple[str, ...]:
    """Name the members of a sample that has so many."""
    return PICTURE_MEMBERS if count == len(PICTURE_MEMBERS) else MEMBERS[:count]


def _npy(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
    return buffer.getvalue()


def _members(sample: Sample) -> list[bytes]:
    width, height = sample.size
    text = {"id": sample.id, "file": sample.file, "width": width, "height": height}
    described = json.dumps({**text, "captions": sample.captions}, ensure_ascii=False).encode()
    if sample.regions is None:
        return [described]
    if isinstance(sample.regions.picture, bytes):
        return [described, sample.regions.picture]
    return [
        described,
        _npy(sample.regions.features.astype(np.float16)),
        _npy(sample.regions.boxes.astype(np.float32)),
        *([json.dumps(sample.regions.layout).encode()] if sample.regions.layout else []),
    ]


def write_shard(
    folder: Path, stem: str, samples: Iterable[Sample], origin: dict[str, Any] | None = None
) -> Shard:
    """Write the tar, then its index. `origin` is stored as it stands after the last sample."""
    from webdataset import TarWriter  # It imports torch, which readers of shards can do without.

    path = folder / f"{stem}.tar"
    # An update adds a hash to the name. The keys go without, so equal samples give equal bytes.
    prefix = stem.partition(".")[0]
    checksums: list[list[int]] = []
    captions = 0
    with replacing(path) as temporary:
        # No time stamps, so the same input gives the same bytes.
        with temporary.open("wb") as stream, TarWriter(stream, encoder=False, mtime=0) as writer:
            for sample in samples:
                members = _members(sample)
                # WebDataset cuts a key at its first dot, so a file name cannot be one.
                key = f"{prefix}-{len(checksums):06d}"
                named = zip(member_names(len(members)), members, strict=True)
                writer.write({"__key__": key, **dict(named)})
                checksums.append([zlib.crc32(member) for member in members])
                captions += len(sample.captions)
        with tarfile.open(temporary) as tar:
            spans = {member.name: (member.offset_data, member.size) for member in tar}
    rows = [
        [
            [*spans[f"{prefix}-{number:06d}.{member}"], checksum]
            for member, checksum in zip(member_names(len(row)), row, strict=True)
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
