"""Finding a table in a text: its separator, its header, and what its columns hold."""

from dataclasses import dataclass
from itertools import accumulate

from data_shards.readers.cells import Cutter, unquote
from data_shards.readers.columns import (
    Columns,
    find_columns,
    holds_captions,
    holds_pairs,
    is_picture_name,
    read_label,
)

_CUTTERS = [Cutter(separator) for separator in "\t,;|"]
_LINES_PROBED = 50
_CHARACTERS_PROBED = 200_000


@dataclass(frozen=True)
class Layout:
    cutter: Cutter
    header: tuple[str, ...]  # Made up, if the file has none.
    titles: list[str]  # The lines above the table.
    has_header: bool
    start: int  # Of the first row, in the text.

    @property
    def columns(self) -> Columns:
        return find_columns(self.header)


def find_layout(text: str) -> Layout | None:
    lines = text[:_CHARACTERS_PROBED].split("\n")[:_LINES_PROBED]
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    for number, line in enumerate(lines):
        for cutter in _CUTTERS:
            header = _cells(cutter, line)
            columns = find_columns(header)
            if holds_captions(columns) or holds_pairs(columns):
                return Layout(cutter, header, lines[:number], True, starts[number + 1])
        for cutter in _CUTTERS:
            if header := _caption_header(_cells(cutter, text, starts[number])):
                return Layout(cutter, header, lines[:number], False, starts[number])
    header = _pair_header([_cells(_CUTTERS[0], line) for line in lines if line.strip()])
    return Layout(_CUTTERS[0], header, [], False, 0) if header else None


def _cells(cutter: Cutter, text: str, start: int = 0) -> tuple[str, ...]:
    row = cutter.cut(text[start : start + _CHARACTERS_PROBED])[0]
    cells = [unquote(cell).strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)


def _caption_header(row: tuple[str, ...]) -> tuple[str, ...]:
    """The header that a row lacks, if it starts or ends with a picture's name."""
    if len(row) > 1 and is_picture_name(row[0]):
        numbered = len(row) > 2 and len(row[1]) < 3 and row[1].isdecimal()
        return ("image", "comment_number", "caption") if numbered else ("image", "caption")
    return ("caption", "image") if len(row) > 1 and is_picture_name(row[-1]) else ()


def _pair_header(rows: list[tuple[str, ...]]) -> tuple[str, ...]:
    """The header that rows of two sentences, and perhaps a label, lack."""

    def role(cell: str) -> str:
        if read_label(cell) is not None:
            return "label"
        return "paraphrase" if " " in cell or not cell.isascii() else "other"

    shapes = [tuple(map(role, row)) for row in rows]
    usual = max(shapes, key=shapes.count, default=())
    fits = sorted(usual) in (["paraphrase"] * 2, ["label", "paraphrase", "paraphrase"])
    # A first row of another shape may be a header, which says that these are no paraphrases.
    return usual if fits and shapes[0] == usual and 2 * shapes.count(usual) > len(rows) else ()
