"""Reading generated caption files of COCO's size, and of ten times that."""

import json
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.splits import complete_splits
from paracap.trainer.bench.footprint import growth, in_new_process
from paracap.trainer.bench.results import Figures, Measured

COCO_IMAGES, COCO_CAPTIONS = 123_287, 616_767


class _Generated:
    """Pictures with five or six captions of eleven words or so. No two captions are equal."""

    def __init__(self, images: int) -> None:
        self.images, self.captions = range(images), range(images * COCO_CAPTIONS // COCO_IMAGES)
        chance = random.Random(0)
        words = ["".join(chance.choices("aeioubdlmnrst", k=2 + n % 5)) for n in range(10_000)]
        self._texts = [" ".join(chance.choices(words, k=7 + n % 7)) for n in range(1009)]

    def name(self, number: int) -> str:
        return f"COCO_train2014_{number % len(self.images):012d}.jpg"

    def text(self, number: int) -> str:
        return f"{self._texts[number % len(self._texts)]}{',' * (number % 9 == 0)} {number}."

    def texts_of(self, image: int) -> list[str]:
        return [self.text(number) for number in self.captions[image :: len(self.images)]]


def _listed(entries: Iterable[str]) -> Iterator[str]:
    return (f", {entry}" if number else entry for number, entry in enumerate(entries))


def _coco(made: _Generated) -> Iterable[str]:
    images = (
        f'{{"license": 3, "file_name": "{made.name(n)}", "height": 480, "width": 640, "id": {n}, '
        f'"coco_url": "http://example.org/train2014/{made.name(n)}", '
        f'"date_captured": "2013-11-14 11:18:45", "flickr_url": "http://example.org/{n:030d}.jpg"}}'
        for n in made.images
    )
    annotations = (
        f'{{"image_id": {n % len(made.images)}, "id": {n}, "caption": "{made.text(n)}"}}'
        for n in made.captions
    )
    middle = '], "annotations": ['
    return chain(['{"images": ['], _listed(images), [middle], _listed(annotations), ["]}"])


def _karpathy(made: _Generated) -> Iterable[str]:
    def entry(n: int) -> str:
        sentences = [
            {"tokens": text.split(), "raw": text, "imgid": n, "sentid": n}
            for text in made.texts_of(n)
        ]
        split = {0: "val", 1: "test", 2: "restval"}.get(n % 25, "train")
        names = {"filepath": "train2014", "filename": made.name(n), "cocoid": n}
        return json.dumps({**names, "split": split, "sentences": sentences})

    return chain(['{"images": ['], _listed(map(entry, made.images)), ["]}"])


FORMATS: dict[str, Callable[[_Generated], Iterable[str]]] = {
    "coco": _coco,
    "karpathy": _karpathy,
    "csv": lambda made: chain(
        ["image,caption\n"], (f'{made.name(n)},"{made.text(n)}"\n' for n in made.captions)
    ),
    "json-lines": lambda made: (
        f'{{"file_name": "{made.name(n)}", "text": "{made.text(n)}"}}\n' for n in made.captions
    ),
    "flickr8k": lambda made: (f"{made.name(n)}#0\t{made.text(n)}\n" for n in made.captions),
}


def _write(folder: str, kind: str, images: int) -> Path:
    path = Path(folder, f"{kind}-{images}")
    with path.open("w") as stream:
        stream.writelines(FORMATS[kind](_Generated(images)))
    return path


def _read(path: Path) -> Figures:
    images = read_captions([path]).images
    complete_splits(images)
    return {"images": len(images), "captions": sum(len(image.captions) for image in images)}


def _read_plainly(path: Path) -> dict[int, list[str]]:
    """Parse and join, with no check."""
    document = json.loads(path.read_bytes())
    captions: dict[int, list[str]] = {image["id"]: [] for image in document["images"]}
    for annotation in document["annotations"]:
        captions[annotation["image_id"]].append(annotation["caption"])
    return captions


@contextmanager
def caption_reading(images: int, group: object) -> Iterator[Measured]:
    """COCO's JSON against a bare parse. Each format is also read once, for its peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {kind: _write(folder, kind, images) for kind in FORMATS}
        figures = {kind: in_new_process(_read, path) for kind, path in paths.items()}
        yield partial(_read, paths["coco"]), partial(_read_plainly, paths["coco"]), figures


@contextmanager
def caption_growth(images: int, group: object) -> Iterator[Measured]:
    """One file against ten reads of a tenth. Ten times the file is read once: it takes 5 GB."""
    with tempfile.TemporaryDirectory() as folder:
        sizes = (max(images // 10, 1), images, 10 * images)
        tenth, whole, tenfold = (_write(folder, "coco", size) for size in sizes)
        figures = growth(in_new_process(_read, whole), in_new_process(_read, tenfold))
        yield partial(_read, whole), lambda: [_read(tenth) for _ in range(10)], figures
