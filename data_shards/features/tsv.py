"""Read the bottom-up TSV and LXMERT's. One pass finds the rows, and each shard reads its own."""

import binascii
import logging
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.features.base import (
    MOST_ROW_BYTES,
    Arrays,
    BrokenRowError,
    Catalogue,
    whole_number,
)
from paracap.data_shards.features.lines import LineFile, cell_text, split_cells
from paracap.data_shards.format.records import LeftOut
from paracap.data_shards.readers.limits import NAME_CHARACTERS

log = logging.getLogger(__name__)

MOST_COLUMNS = 64
MOST_TITLE_LINES = 100
_SEPARATORS = (b"\t", b",", b";", b"|", b" ")
_HEADINGS = {
    "id": ("imageid", "imgid", "id", "image", "filename"),
    "width": ("imagew", "imgw", "w", "width", "imagewidth"),
    "height": ("imageh", "imgh", "h", "height", "imageheight"),
    "count": ("numboxes", "numbbox"),
    "boxes": ("boxes", "bbox"),
    "features": ("features", "feature", "feat"),
}
_BOTTOM_UP = (0, 1, 2, 3, 4, 5)  # The columns of _HEADINGS, in their order.
_LXMERT = (0, 2, 1, 7, 8, 9)  # It has the height first.
_BASE64 = re.compile(rb"(?:b['\"])?[A-Za-z0-9+/]{22}")  # One box is as long as this.


@dataclass(frozen=True, slots=True)
class _Table:
    file: LineFile
    separator: bytes
    columns: tuple[int, ...]

    def cells(self, line: bytes) -> list[bytes]:
        cells = split_cells(line, self.separator, max(self.columns) + 1)
        if len(cells) <= max(self.columns):
            raise BrokenRowError(f"it ends after {len(cells)} of {max(self.columns) + 1} columns")
        return [cells[column] for column in self.columns]


@dataclass(frozen=True, slots=True)
class TsvRow:
    name: str
    table: _Table
    number: int
    offset: int
    size: int

    @property
    def place(self) -> str:
        return f"{self.table.file.path}, line {self.number}"

    def load(self) -> Arrays:
        _, *numbers, boxes, features = self.table.cells(
            self.table.file.read(self.offset, self.size)
        )
        width, height, count = map(_whole, numbers, ("the width", "the height", "num_boxes"))
        if not count:
            raise BrokenRowError("it has no boxes")
        return Arrays(
            _floats(features, count, "features"), _floats(boxes, count, "boxes"), (width, height)
        )


def _number(cell: bytes) -> int | None:
    return whole_number(cell_text(cell[:100]))


def _whole(cell: bytes, what: str) -> int:
    if (number := _number(cell)) is None:
        raise BrokenRowError(f"{what} is {cell_text(cell[:20])!r}, which is no whole number")
    return number


def _floats(cell: bytes, count: int, what: str) -> NDArray[np.float32]:
    if cell.startswith((b"b'", b'b"')) and cell.endswith(cell[1:2]):
        cell = cell[2:-1]  # Python 3 wrote the bytes' repr.
    try:
        content = binascii.a2b_base64(cell, strict_mode=True)
    except binascii.Error:
        raise BrokenRowError(f"its {what} are cut short, or are not base64") from None
    if len(content) % (4 * count):
        raise BrokenRowError(f"its {what} are cut short, or are not float32 for {count} boxes")
    return np.frombuffer(content, "<f4").reshape(count, len(content) // (4 * count))


def _header_columns(cells: list[bytes]) -> tuple[int, ...] | None:
    headings = [re.sub("[^a-z]", "", cell_text(cell[:40]).lower()) for cell in cells]
    found = [
        next((headings.index(name) for name in names if name in headings), -1)
        for names in _HEADINGS.values()
    ]
    return tuple(found) if min(found) >= 0 else None


def _row_columns(cells: list[bytes]) -> tuple[int, ...] | None:
    for columns in (_BOTTOM_UP, _LXMERT):
        if len(cells) > max(columns):
            _, width, height, count, boxes, _ = (cells[column] for column in columns)
            if None not in map(_number, (width, height, count)) and _BASE64.match(boxes):
                return columns
    return None


def _find_table(path: Path) -> _Table:
    """Find a file's layout from its header, or from its first intact row."""
    file = LineFile.at(path)
    for _, offset, size in islice(file.spans(), MOST_TITLE_LINES):
        line = file.read(offset, size) if size <= MOST_ROW_BYTES else b""
        for separator in _SEPARATORS:
            cells = split_cells(line, separator, MOST_COLUMNS)
            if columns := _header_columns(cells) or _row_columns(cells):
                return _Table(file, separator, columns)
    head = cell_text(file.read(0, 60))
    start = f"It starts with {head!r}" if head else "It is empty"
    raise UserError(
        f"{path} is not a feature file that Paracap knows. {start}. Give a bottom-up TSV "
        "(image_id, w, h, num_boxes, boxes, features; or LXMERT's 10 columns), a folder of npz or "
        "npy files, or HDF5."
    )


def scan_tsv(path: Path, catalogue: Catalogue) -> None:
    table = _find_table(path)
    rows_before = len(catalogue.features)
    with Progress(f"Reading {path.name}", path.stat().st_size >> 20, "MiB") as progress:
        for number, offset, size in table.file.spans():
            progress.advance((offset + size >> 20) - progress.done)
            try:
                if size > MOST_ROW_BYTES:
                    raise BrokenRowError(f"it is longer than {MOST_ROW_BYTES:,} bytes")
                on_top = len(catalogue.features) == rows_before
                if name := _name(table, table.file.read(offset, size), on_top):
                    catalogue.features.append(TsvRow(name, table, number, offset, size))
            except BrokenRowError as error:
                catalogue.faults.append(LeftOut("row", f"{path}, line {number}", str(error)))


def _name(table: _Table, line: bytes, on_top: bool) -> str | None:
    """Return a row's id, or None for an empty line, a header, or a title above the rows."""
    cells = split_cells(line, table.separator, MOST_COLUMNS)
    filled = [cell for cell in cells if cell.strip(b"\x1a")]
    if not filled or (len(line) < NAME_CHARACTERS and _header_columns(cells)):
        return None
    if on_top and len(filled) < 3 and _number(filled[-1]) is None:
        log.info(f"{table.file.path}: {cell_text(filled[0][:60])!r} is read as a title.")
        return None
    cell = cells[table.columns[0]] if len(cells) > table.columns[0] else b""
    if not 0 < len(cell) <= NAME_CHARACTERS or not (name := cell_text(cell)):
        raise BrokenRowError("it has no image id")
    return name[2:-1] if name.startswith("b'") and name.endswith("'") else name
