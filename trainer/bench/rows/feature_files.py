"""Converting a generated bottom-up TSV of 36 x 2,048 features, and one of ten times its size."""

import base64
import csv
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from paracap.data_shards.build.writer import ShardOptions, write_feature_shards
from paracap.data_shards.format.records import CaptionedImage, CaptionSet
from paracap.trainer.bench.footprint import growth, in_new_process
from paracap.trainer.bench.results import Figures, Measured

REGIONS, FEATURE_SIZE = 36, 2048


def _write(folder: str, rows: int) -> Path:
    features = np.random.default_rng(0).random((REGIONS, FEATURE_SIZE), np.float32)
    boxes = base64.b64encode(np.tile(np.array([0, 0, 99, 99], np.float32), REGIONS).tobytes())
    path = Path(folder, f"{rows}.tsv")
    with path.open("wb") as stream:
        for number in range(rows):
            features[0, 0] = number % 1000
            coded = base64.b64encode(features.tobytes())
            stream.write(b"%d\t640\t480\t%d\t%s\t%s\r\n" % (number, REGIONS, boxes, coded))
    return path


def _convert(path: Path) -> Figures:
    ids = range(int(path.stem))
    captions = CaptionSet([CaptionedImage(n, f"{n}.jpg", ["A caption."] * 5, "train") for n in ids])
    with tempfile.TemporaryDirectory() as out:
        manifest = write_feature_shards(captions, [path], Path(out), ShardOptions())
    return {"images": sum(shard.images for shard in manifest.splits["train"])}


def _convert_plainly(path: Path) -> None:
    """Convert with the csv module to a file for each image, with no check, checksum or sync."""
    limit = csv.field_size_limit(1 << 30)
    with path.open(newline="") as stream, tempfile.TemporaryDirectory() as out:
        for name, _, _, count, *coded in csv.reader(stream, delimiter="\t"):
            boxes, features = (
                np.frombuffer(base64.b64decode(cell), np.float32).reshape(int(count), -1)
                for cell in coded
            )
            np.savez(Path(out, name), feat=features.astype(np.float16), bbox=boxes)
    csv.field_size_limit(limit)


@contextmanager
def tsv_conversion(rows: int, group: object) -> Iterator[Measured]:
    """Against a plain script. Both sizes are also converted once, for their peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [_write(folder, size) for size in (rows, 10 * rows)]
        figures = growth(*(in_new_process(_convert, path, "webdataset") for path in paths))
        yield partial(_convert, paths[0]), partial(_convert_plainly, paths[0]), figures
