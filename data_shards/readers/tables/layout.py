"""Find a table in a text: its separator, its header, and what its columns hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from paracap.data_shards.readers.tables.cells import split_row, unwrap
from paracap.data_shards.readers.tables.columns import (
    Columns,
    find_columns,
    holds_captions,
    holds_pairs,
    is_picture_name,
    lists_pictures,
    read_label,
)

_SEPARATORS = "\t,;|"
_LINES_PROBED = 50
_LINES_BELOW = 3
_CHARACTERS_PROBED = 200_000


@dataclass(frozen=True)
class Layout:
    separator: str
    header: tuple[str, ...]  # Made up, if the file has none.
    titles: list[str]  # The lines above the table.
    has_header: bool
    start: int  # Of the first row, in the text.
    wrong_separator: str = ""  # That of a spreadsheet which did not know the table's own.

    @property
    def columns(self) -> Columns:
        return find_columns(self.header)


def find_layout(text: str) -> Layout | None:
    """Return the layout of the first table in a text, or None if no table is recognised."""
    lines = text[:_CHARACTERS_PROBED].split("\n")[:_LINES_PROBED]
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    doubtful: list[Layout] = []  # A line that the next ones do not match may be a title.
    for number in range(len(lines)):
        later = [line for line in lines[number + 1 :] if line.strip(' \t,;|"')][:_LINES_BELOW]
        for layout in _layouts_at(text, lines, starts, number):
            if not later or any(_fits(layout, line) for line in later):
                if layout.has_header:
                    return layout
                # Its first rows, or its header, may be followed by a caption of many lines.
                return next((above for above in doubtful if len(above.header) > 1), layout)
            doubtful.append(layout)
    pairs = (_pair_layout(separator, text, lines, starts) for separator in _SEPARATORS)
    return next(filter(None, [*pairs, *doubtful]), None)


def _layouts_at(text: str, lines: list[str], starts: list[int], number: int) -> Iterator[Layout]:
    """Yield the tables that could start in one line, with it as their header or first row."""
    titles = lines[:number]
    for separator in _SEPARATORS:
        wrong = lines[number].rstrip()[-1:].replace(separator, "")
        wrong = wrong if wrong in (",", ";") else ""
        header = _cells(separator, unwrap(lines[number], wrong))
        columns = find_columns(header)
        if holds_captions(columns) or holds_pairs(columns) or lists_pictures(header):
            yield Layout(separator, header, titles, True, starts[number + 1], wrong)
    for separator in _SEPARATORS:
        if header := _caption_header(_cells(separator, text, starts[number])):
            yield Layout(separator, header, titles, False, starts[number])


def _fits(layout: Layout, line: str) -> bool:
    """Tell whether a line could be a row of the table."""
    if layout.has_header and len(layout.header) > 1:
        return layout.separator in line
    if layout.has_header:
        return is_picture_name(line) and not any(separator in line for separator in _SEPARATORS)
    return _caption_header(_cells(layout.separator, line))[:1] == layout.header[:1]


def _cells(separator: str, text: str, start: int = 0) -> tuple[str, ...]:
    return trimmed(split_row(text[start : start + _CHARACTERS_PROBED], separator))


def trimmed(row: list[str]) -> tuple[str, ...]:
    """Return a row without the spaces around its cells, and without empty cells at its end."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)


def _caption_header(row: tuple[str, ...]) -> tuple[str, ...]:
    """Make up a header for a row that starts or ends with a picture's name."""
    if len(row) > 1 and is_picture_name(row[0]):
        numbered = len(row) > 2 and len(row[1]) < 3 and row[1].isdecimal()
        return ("image", "comment_number", "caption") if numbered else ("image", "caption")
    return ("caption", "image") if len(row) > 1 and is_picture_name(row[-1]) else ()


def _role(cell: str) -> str:
    if read_label(cell) is not None:
        return "label"
    return "paraphrase" if " " in cell or not cell.isascii() else "other"


def _is_pair(row: tuple[str, ...]) -> bool:
    """Tell whether a row holds two sentences. Beside a label, one may be a single word."""
    roles = list(map(_role, row))
    return roles.count("paraphrase") > (0 if len(row) > 2 and "label" in roles else 1)


def _pair_layout(separator: str, text: str, lines: list[str], starts: list[int]) -> Layout | None:
    """Recognise a table without a header whose rows are two sentences, and perhaps a label."""
    rows = {n: _cells(separator, text, starts[n]) for n, line in enumerate(lines) if line.strip()}
    shapes = [tuple(map(_role, row)) for row in rows.values() if len(row) > 1]
    usual = max(shapes, key=shapes.count, default=())
    # Any prose has commas, so only a tab or a label shows that there are two sentences.
    unlabelled = usual == ("paraphrase",) * 2 and separator == "\t"
    if not (unlabelled or sorted(usual) == ["label", "paraphrase", "paraphrase"]):
        return None
    first = next(n for n, row in rows.items() if _is_pair(row))
    # An unknown header, such as english and german, says that these are no paraphrases.
    headed = any(len(row) >= len(usual) for n, row in rows.items() if n < first)
    if headed or 2 * shapes.count(usual) <= sum(n >= first for n in rows):
        return None
    return Layout(separator, usual, lines[:first], False, starts[first])
