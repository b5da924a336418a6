"""The plain values that pass between readers, extractors, shards and training."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

ImageId = int | str


@dataclass(slots=True)
class CaptionedImage:
    """One picture as a caption file describes it."""

    id: ImageId
    file: str  # Relative to the folder of pictures.
    captions: list[str] = field(default_factory=list)
    split: str | None = None


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Input that could not be used."""

    kind: str  # "picture" or "caption"
    place: str
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass
class CaptionSet:
    images: list[CaptionedImage] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Regions:
    features: NDArray[np.float16]  # [regions, feature size]
    boxes: NDArray[np.float32]  # [regions, 4]: left, top, right, bottom, in the picture's pixels

    def unit_boxes(self, size: tuple[int, int]) -> NDArray[np.float32]:
        """The boxes in shares of the picture's width and height."""
        return np.divide(self.boxes, size * 2, dtype=np.float32)


@dataclass(frozen=True, slots=True)
class Sample:
    """A source with all its sentences. `regions` is None when only the text was read."""

    id: ImageId
    file: str
    size: tuple[int, int]  # width, height
    captions: list[str]
    regions: Regions | None = None
