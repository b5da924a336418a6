"""The plain values that pass between readers, extractors, shards and training."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

ImageId = int | str

# An extractor as JSON values, with at least "kind", "name" and "feature_size". Equal identities
# give equal features.
Identity = dict[str, Any]

MOST_REGIONS = 4_096  # Of one picture.
# The kind of identity of shards whose features are those of a set's first sentences, one a row.
SENTENCE_VECTORS = "sentences"


@dataclass(frozen=True, slots=True)
class Location:
    """Where a picture's bytes are: a file, or with `size` a part of one, such as a tar's member."""

    path: Path
    offset: int = 0
    size: int | None = None
    # In Parquet, the column and the picture's number within its cell. `offset` is then the row.
    cell: tuple[str, int] | None = None


@dataclass(slots=True)
class CaptionedImage:
    """One picture as a caption file describes it, or a set of paraphrases without one."""

    id: ImageId
    file: str  # Relative to the folder of pictures.
    captions: list[str] = field(default_factory=list)
    split: str | None = None
    location: Location | None = None  # Where the format itself says where the picture is.

    def left_out(self, reason: str) -> "LeftOut":
        """Return the record that says why this picture cannot be used."""
        return LeftOut("picture", self.file, reason, self.split)


@dataclass(frozen=True, slots=True)
class LeftOut:
    """A part of the input that could not be used."""

    kind: str  # "picture", "caption", or "row" of given features
    place: str
    reason: str
    split: str | None = field(default=None, compare=False)  # If known. It is never stored.

    def to_json(self) -> dict[str, str]:
        return {"kind": self.kind, "place": self.place, "reason": self.reason}

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass
class CaptionSet:
    images: list[CaptionedImage] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    text_only: bool = False  # A paraphrase corpus, which names no pictures.


class PictureLayout(TypedDict):
    """How a vision-language model's prompt holds a picture."""

    tokens: list[int]  # A placeholder for each vector, and the marks around and between them.
    grid: list[int] | None  # The vectors' rows and columns, where their positions depend on that.


@dataclass(frozen=True, slots=True)
class Regions:
    """The boxes of one picture, each with its feature vector."""

    features: NDArray[np.float16]  # [regions, feature size]
    boxes: NDArray[np.float32]  # [regions, 4]: left, top, right, bottom, in the picture's pixels
    layout: PictureLayout | None = None
    picture: "bytes | Image | None" = None  # In place of all those: a JPEG, or its pixels.

    @classmethod
    def of_picture(cls, picture: "bytes | Image") -> "Regions":
        """Hold a picture for a model that runs its own vision side."""
        return cls(np.zeros((0, 0), np.float16), np.zeros((0, 4), np.float32), None, picture)

    def unit_boxes(self, size: tuple[int, int]) -> NDArray[np.float32]:
        """Return the boxes as fractions of the picture's width and height."""
        return np.divide(self.boxes, size * 2, dtype=np.float32)


@dataclass(frozen=True, slots=True)
class Sample:
    """A picture or a set of paraphrases, with all its sentences.

    `regions` is None when only the text was read.
    """

    id: ImageId
    file: str
    size: tuple[int, int]  # width, height
    captions: list[str]
    regions: Regions | None = None

    @property
    def is_text(self) -> bool:
        """Whether it has sentences alone. Features that were made elsewhere may look so too."""
        return self.size == (0, 0)
