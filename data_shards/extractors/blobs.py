"""The built-in extractor of the generated scenes. It sees pixels only, and has no weights."""

import random
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from paracap.data_shards.extractors.base import EXTRACTION_BATCH
from paracap.data_shards.format.records import Regions

MOST_BLOBS = 8
OTHER_BOXES = 3
OUTLINE_SIDE = 6
CONTRAST = 40

_Box = tuple[int, int, int, int]


class BlobExtractor:
    """Regions are the blobs that differ from the background, and some boxes at random.

    A region's features are its coarse outline, its colour, and its place and size.
    """

    batch = EXTRACTION_BATCH

    def __init__(self) -> None:
        self.identity = {"kind": "blobs", "name": "scenes", "feature_size": OUTLINE_SIDE**2 + 9}

    def prepare(self, picture: Image.Image) -> Regions:
        pixels = np.asarray(picture)
        background = np.median(pixels[[0, -1]].reshape(-1, 3), axis=0).astype(np.int16)
        foreground = (np.abs(pixels - background) > CONTRAST).any(axis=2)
        blobs = ndimage.find_objects(ndimage.label(foreground, np.ones((3, 3)))[0])
        boxes = [(across.start, down.start, across.stop, down.stop) for down, across in blobs]
        boxes.sort(key=lambda box: (box[0] - box[2]) * (box[3] - box[1]))
        # Seeded by the pixels, so that a picture has the same regions wherever it is read.
        chance = random.Random(zlib.crc32(pixels.tobytes()))
        boxes = boxes[:MOST_BLOBS] + [_random_box(chance, picture.size) for _ in range(OTHER_BOXES)]
        chance.shuffle(boxes)
        features = [_features(pixels, foreground, box) for box in boxes]
        return Regions(np.array(features, np.float16), np.array(boxes, np.float32))

    def extract(self, prepared: Sequence[Regions]) -> list[Regions]:
        return list(prepared)


def _random_box(chance: random.Random, size: tuple[int, int]) -> _Box:
    width, height = (max(round(side * chance.uniform(0.15, 0.45)), 1) for side in size)
    left, top = chance.randint(0, size[0] - width), chance.randint(0, size[1] - height)
    return left, top, left + width, top + height


def _features(pixels: NDArray[np.uint8], foreground: NDArray[np.bool_], box: _Box) -> list[float]:
    left, top, right, bottom = box
    height, width = foreground.shape
    mask = foreground[top:bottom, left:right]
    outline = Image.fromarray(mask.astype(np.float32)).resize(
        (OUTLINE_SIDE, OUTLINE_SIDE), Image.Resampling.BOX
    )
    inside = pixels[top:bottom, left:right][mask]
    colour = inside.mean(axis=0) / 64 - 2 if len(inside) else np.zeros(3)
    centre = [2 * (left + right) / width - 2, 2 * (top + bottom) / height - 2]
    extent = [8 * (right - left) / width - 2, 8 * (bottom - top) / height - 2]
    # A whole object touches all four sides of its box, and nothing lies just outside it.
    around = foreground[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1]
    tight = all(side.any() for side in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
    enclosed = around.sum() == mask.sum()
    shape = 2 * np.asarray(outline).ravel() - 1
    return [*shape, *colour, *centre, *extent, 2 * tight - 1, 2 * enclosed - 1]
