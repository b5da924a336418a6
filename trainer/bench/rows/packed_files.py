"""Reading a Parquet or zip file with its pictures, and one that is ten times as large."""

import random
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from paracap.data_shards.build.plan import in_stored_order
from paracap.data_shards.format.pictures import locate, read_picture
from paracap.data_shards.readers import read_captions
from paracap.trainer.bench.footprint import growth, in_new_process
from paracap.trainer.bench.results import Figures

_PICTURE_BYTES = 30_000
_GROUP_ROWS = 100  # As Hugging Face writes pictures.


def _samples(images: int) -> Iterator[tuple[str, bytes, str]]:
    """Yield names, captions, and bytes that are as hard to compress as a JPEG's."""
    chance = random.Random(0)
    for number in range(images):
        content = b"\xff\xd8\xff" + chance.randbytes(_PICTURE_BYTES)
        yield (
            f"{number:07d}",
            content,
            f"A brown dog runs across the grass for the {number}th time.",
        )


def _write_parquet(path: Path, images: int) -> None:
    import pyarrow
    import pyarrow.parquet

    picture = pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()})
    schema = pyarrow.schema({"image": picture, "text": pyarrow.string()})
    rows = (
        {"image": {"bytes": content, "path": f"{stem}.jpg"}, "text": text}
        for stem, content, text in _samples(images)
    )
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while group := list(islice(rows, _GROUP_ROWS)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


def _write_zip(path: Path, images: int) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for stem, content, text in _samples(images):
            archive.writestr(f"photos/{stem}.jpg", content)
            archive.writestr(f"photos/{stem}.txt", text)


def _read(path: Path) -> Figures:
    """Read the captions, and then every picture's bytes in the order that `shards` takes them."""
    start = time.process_time()
    images = in_stored_order(read_captions([path]).images)
    size = sum(len(read_picture(locate(image, None))) for image in images)
    return {
        "images": len(images),
        "pictures_gb": size / 1e9,
        "cpu_seconds": time.process_time() - start,
    }


@contextmanager
def packed_growth(images: int, group: object, kind: str, turns: int) -> Iterator[Figures]:
    """Each size is read in turns in new processes, and its turn of median time is reported."""
    write = {"parquet": _write_parquet, "zip": _write_zip}[kind]
    with tempfile.TemporaryDirectory() as folder:
        paths = {size: Path(folder, f"{size}.{kind}") for size in (images, 10 * images)}
        for size, path in paths.items():
            write(path, size)
        results = [
            [in_new_process(_read, path, "pyarrow.parquet") for path in paths.values()]
            for _ in range(turns)
        ]
        usual, large = (
            sorted(side, key=lambda one: one["seconds"])[turns // 2]
            for side in zip(*results, strict=True)
        )
        figures = growth(usual, large)
        figures["growth"]["cpu_seconds"] = large["cpu_seconds"] / usual["cpu_seconds"]
        more = (large["peak_gb"] - usual["peak_gb"]) * 1e9 / (9 * images)
        yield figures | {"bytes_of_memory_per_picture": round(more)}
