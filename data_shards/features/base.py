"""What the readers of given features share. A row is one image's record, in any format."""

import re
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from paracap.data_shards.format.records import LeftOut

MOST_ROW_BYTES = 256_000_000  # A line of a TSV, or one array.
_NUMBER = re.compile(r"\+?([0-9]{1,30})(?:[.,]([0-9]{1,30}))?(?:[eE]\+([0-9]{1,2}))?")


class BrokenRowError(Exception):
    """A row cannot be used. The message says what is wrong with it."""


@dataclass(slots=True)
class Arrays:
    """A row as it is stored, before any check."""

    features: NDArray[Any]
    boxes: NDArray[Any] | None = None
    size: tuple[float, float] | None = None  # width, height


class Row(Protocol):
    """The place of a row. Its arrays are loaded on demand, so that all rows fit in memory."""

    @property
    def name(self) -> str:
        """What the format calls the image: an id or a file's name, perhaps after its folders."""

    @property
    def place(self) -> str: ...

    def load(self) -> Arrays: ...


@dataclass
class Catalogue:
    features: list[Row] = field(default_factory=list)
    boxes: list[Row] = field(default_factory=list)  # Where they are stored apart.
    faults: list[LeftOut] = field(default_factory=list)  # Rows that name no image.


@dataclass(frozen=True, slots=True)
class Rows:
    """The rows of features and boxes that belong to one image."""

    features: tuple[Row, ...]
    boxes: Row | None


def require_numbers(what: str, kind: str, size: int) -> None:
    """Check an array's type and size by its header, before its values are read."""
    if kind == "O":
        raise BrokenRowError(
            f"{what} holds Python objects, which are never unpickled; save plain arrays"
        )
    if kind not in "fiu":
        raise BrokenRowError(f"{what} does not hold numbers")
    if size > MOST_ROW_BYTES:
        raise BrokenRowError(f"{what} has {size:,} bytes, and the limit is {MOST_ROW_BYTES:,}")


def whole_number(text: str) -> int | None:
    """Parse 640, 640.0 or 6.40E+02, but not 6.4E+02 (perhaps rounded) or 1.000 (perhaps 1,000)."""
    if not (match := _NUMBER.fullmatch(text)):
        return None
    whole, fraction, power = match[1], match[2] or "", int(match[3] or 0)
    if (
        len(fraction) < power
        or fraction[power:].strip("0")
        or (len(fraction), match[3]) == (3, None)
    ):
        return None
    return int(whole + fraction[:power])
