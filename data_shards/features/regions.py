"""Check a row's arrays, whatever their format, and convert them to the regions of a shard."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.features.base import Arrays, BrokenRowError
from paracap.data_shards.format.records import MOST_REGIONS, Regions

MOST_SIDE = 1_000_000
_LONGEST_GRID_SIDE = math.isqrt(MOST_REGIONS)


@dataclass(frozen=True, slots=True)
class Checked:
    features: NDArray[np.float16]  # [regions, feature size]
    boxes: NDArray[np.float32] | None  # In pixels, or in shares of the picture.
    size: tuple[int, int] | None

    @property
    def width(self) -> int:
        return self.features.shape[1]

    def equals(self, other: "Checked") -> bool:
        return np.array_equal(self.features, other.features)

    def placed(self, size: tuple[int, int] | None) -> tuple[tuple[int, int], Regions]:
        """Return the picture's size and its regions. Without `size`, it ends where its boxes do."""
        boxes = self.boxes
        if boxes is None:
            boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (len(self.features), 1))
        if size and (boxes[:, 2:] > np.array(size) + 2).any():
            size = None  # The features were made from a larger copy.
        size = self.size or size
        if size is None:
            size = max(math.ceil(boxes[:, 2].max()), 1), max(math.ceil(boxes[:, 3].max()), 1)
        elif boxes.max() <= 1:
            boxes = boxes * np.array(size * 2, np.float32)
        return size, Regions(self.features, boxes)


def check(arrays: Arrays) -> Checked:
    features, boxes = _without_batch(arrays.features), arrays.boxes
    shape = " x ".join(map(str, arrays.features.shape)) or "one number"
    if not 1 <= features.ndim <= 3:
        raise BrokenRowError(f"the features are {shape}, not regions x values or H x W x values")
    if not features.size:
        raise BrokenRowError(f"the features are empty ({shape})")
    if features.ndim == 3 and features.shape[0] > max(_LONGEST_GRID_SIDE, *features.shape[1:]):
        features = features.transpose(1, 2, 0)  # PyTorch puts the channels first.
    if (count := features.size // features.shape[-1]) > MOST_REGIONS:
        raise BrokenRowError(f"it has {count:,} regions, and the limit is {MOST_REGIONS:,}")
    if features.ndim == 3 and boxes is None:
        boxes = _cells(*features.shape[:2])
    with np.errstate(over="ignore", invalid="ignore"):
        halves = features.reshape(count, -1).astype(np.float16)
        boxes = None if boxes is None else _checked_boxes(boxes, count)
    # All exponent bits set: much faster than isfinite on fp16.
    if (halves.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
        fault = "are too large for fp16" if np.isfinite(features).all() else "are not all finite"
        raise BrokenRowError(f"the features {fault}")
    return Checked(halves, boxes, _checked_size(arrays.size))


def _without_batch(array: NDArray[Any]) -> NDArray[Any]:
    return array[0] if array.ndim > 2 and len(array) == 1 else array


def _cells(rows: int, columns: int) -> NDArray[np.float64]:
    top, left = np.divmod(np.arange(rows * columns), columns)
    return np.stack([left, top, left + 1, top + 1], 1) / [columns, rows, columns, rows]


def _checked_boxes(boxes: NDArray[Any], count: int) -> NDArray[np.float32]:
    if boxes.shape[-1:] != (4,) or boxes.size != 4 * count:
        shape = " x ".join(map(str, boxes.shape)) or "one number"
        raise BrokenRowError(f"the boxes are {shape}, and its regions need {count} x 4")
    boxes = boxes.reshape(count, 4).astype(np.float32)
    if not (np.abs(boxes) <= MOST_SIDE).all():
        raise BrokenRowError("the boxes are not all finite, or far outside any picture")
    if (boxes[:, 2:] < boxes[:, :2] - 1).any():
        raise BrokenRowError("a box ends before it starts; boxes must be left, top, right, bottom")
    return boxes


def _checked_size(size: tuple[float, float] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not all(1 <= side <= MOST_SIDE and side == int(side) for side in size):
        raise BrokenRowError(f"{size[0]:g} x {size[1]:g} is no picture's size")
    return int(size[0]), int(size[1])
