"""Find a table in a text: its separator, its header, and what its columns hold."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from paracap.data_shards.readers.tables.cells import parse_row, split_row, unwrap
from paracap.data_shards.readers.tables.columns import (
    Columns,
    find_columns,
    holds_captions,
    holds_pairs,
    is_picture_name,
    is_sentence,
    lists_pictures,
    names_a_picture,
    plain_name,
    read_label,
)

_SEPARATORS = "\t,;|"
_LINES_PROBED = 50
_LINES_BELOW = 3
_CHARACTERS_PROBED = 200_000
_NUMBER = re.compile(r"[\d.,+-]+")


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


def find_layout(text: str, named: Collection[str] = ()) -> Layout | None:
    """Return the layout of the first table in a text, or None if it has no columns.

    `named` are the columns that the user has named.
    """
    lines = text[:_CHARACTERS_PROBED].split("\n")[:_LINES_PROBED]
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    known = _known_layout(text, lines, starts)
    if named:
        with_header = known if known and known.has_header else None
        return (
            _named_layout(named, lines, starts) or with_header or _any_layout(text, lines, starts)
        )
    if known is None or known.has_header:
        return known or _any_layout(text, lines, starts)
    # Above rows that start with a picture, a header with unknown names may name more columns.
    other = _any_layout(text, lines, starts, known.separator)
    is_headed = other and other.has_header and other.start <= known.start
    return other if other and is_headed and len(other.header) > len(known.header) else known


def _named_layout(named: Collection[str], lines: list[str], starts: list[int]) -> Layout | None:
    """Take the line for the header that has most of the named columns."""
    wanted = {plain_name(name) for name in named if not name.isdecimal()}
    layouts = (one for number in range(len(lines)) for one in _headers_at(lines, starts, number))

    def fit(layout: Layout) -> tuple[int, bool]:
        return len(wanted.intersection(map(plain_name, layout.header))), len(layout.header) > 1

    best = max(layouts, key=fit)
    return best if fit(best)[0] else None


def _any_layout(
    text: str, lines: list[str], starts: list[int], separators: str = _SEPARATORS
) -> Layout | None:
    """Find a table by its shape alone. Without a header, its columns are named 1, 2 and so on."""
    found = []
    for separator in separators:
        rows, end = {}, 0
        for number, line in enumerate(lines):
            if starts[number] >= end and line.strip(' \t,;|"'):
                parsed = parse_row(text[: starts[-1]], starts[number], separator)
                rows[number], end = parsed or (line.split(separator), 0)
        widths = Counter(len(row) for row in rows.values() if len(trimmed(row)) > 1)
        for width, count in widths.most_common(1):
            first = next(n for n, row in rows.items() if len(row) == width and trimmed(row)[1:])
            if 2 * count > sum(number >= first for number in rows):
                numbers = tuple(str(number + 1) for number in range(width))
                layout = Layout(separator, numbers, lines[:first], False, starts[first])
                if count > 1 and not any(map(_is_data, header := trimmed(rows[first]))):
                    layout = replace(
                        layout, header=header, has_header=True, start=starts[first + 1]
                    )
                found.append((count, layout))
    return max(found, key=lambda one: one[0])[1] if found else None


def _is_data(cell: str) -> bool:
    is_long = is_sentence(cell) and (len(cell.split()) > 4 or cell.endswith(".") or len(cell) > 40)
    return names_a_picture(cell) or is_long or _NUMBER.fullmatch(cell) is not None


def _known_layout(text: str, lines: list[str], starts: list[int]) -> Layout | None:
    """Find a table by the names in its header, or by rows of a picture and a caption."""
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


def _headers_at(lines: list[str], starts: list[int], number: int) -> Iterator[Layout]:
    """Yield the tables that one line could be the header of."""
    for separator in _SEPARATORS:
        wrong = lines[number].rstrip()[-1:].replace(separator, "")
        wrong = wrong if wrong in (",", ";") else ""
        header = _cells(separator, unwrap(lines[number], wrong))
        yield Layout(separator, header, lines[:number], True, starts[number + 1], wrong)


def _layouts_at(text: str, lines: list[str], starts: list[int], number: int) -> Iterator[Layout]:
    """Yield the known tables that could start in one line, with it as their header or first row."""
    titles = lines[:number]
    for layout in _headers_at(lines, starts, number):
        columns = layout.columns
        if holds_captions(columns) or holds_pairs(columns) or lists_pictures(layout.header):
            yield layout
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
    if len(row) > 1 and names_a_picture(row[0]):
        numbered = len(row) > 2 and len(row[1]) < 3 and row[1].isdecimal()
        return ("image", "comment_number", "caption") if numbered else ("image", "caption")
    return ("caption", "image") if len(row) > 1 and names_a_picture(row[-1]) else ()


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
