"""Read the rows of a CSV or TSV file, as people and spreadsheets write them.

Real caption files are often not well-formed CSV: captions hold commas without quotes, and quotes
that are not doubled. Such a row is split at every separator, and its caption is joined again.
"""

import logging
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.limits import ROW_CHARACTERS
from paracap.data_shards.readers.reading import BrokenEntryError, Reading, shown
from paracap.data_shards.readers.splits import split_word
from paracap.data_shards.readers.tables.cells import is_quoted, line_end, parse_row, unquote, unwrap
from paracap.data_shards.readers.tables.columns import (
    Column,
    Columns,
    Row,
    holds_pairs,
    is_picture_name,
    is_url,
    read_label,
)
from paracap.data_shards.readers.tables.layout import Layout, trimmed

log = logging.getLogger(__name__)

_ROWS_PROBED = 2000
_NUMBERED = re.compile(r"\s*+(\d++)\s++(.*)", re.DOTALL)
_NO_CAPTION = re.compile(r"[\d\s.,+-]++|https?://\S++")
_EXTENSION = re.compile(r"\.\w{2,5}\s*\Z")


class _RawRow(NamedTuple):
    line_number: int
    text: str
    cells: list[str]  # There are none if the row is too long.
    is_parsed: bool  # False if it was only split, so that its cells keep their quotes.


class Table:
    def __init__(
        self, name: str, text: str, layout: Layout, columns: Columns, is_sheet: bool = False
    ) -> None:
        self._name, self._text, self._layout, self._is_sheet = name, text, layout, is_sheet
        self._separator, self._width = layout.separator, len(layout.header)
        self._columns = columns
        self._pairs = holds_pairs(columns)
        self._texts = sorted(columns.get("sentences" if self._pairs else "caption", [self._width]))
        self._key = columns.get("label" if self._pairs else "picture", columns.get("id", [0]))[0]
        self._escaped = True
        self._may_be_wrapped = self._width > 1 and not (self._pairs and self._separator == "\t")
        first_rows = list(islice(self._raw_rows(), _ROWS_PROBED))
        self._escaped = self._separator != "\t" or _escapes_quotes(first_rows)
        self._probed = [row.cells for row in first_rows]
        self._whole = whole = [
            list(map(unquote, cells)) for cells in self._probed if len(cells) == self._width
        ]
        named = sum(is_picture_name(row[self._key]) for row in whole)
        self._has_extensions = not self._pairs and 2 * named > len(whole)
        known = {number for numbers in columns.values() for number in numbers}
        unknown = [number for number in range(self._width) if number not in known]
        self._one_free_text = len(self._texts) == 1 and self._texts[0] < self._width
        self._one_free_text &= not any(" " in row[n].strip() for row in whole for n in unknown)

    def first_values(self) -> list[Column]:
        """Return the columns with the values of the first rows, by which their roles are judged."""
        header = self._layout.header
        columns = [Column(name or str(n), (name,)) for n, name in enumerate(header, 1)]
        short = [list(map(unquote, cells)) for cells in self._probed if len(cells) < self._width]
        rows = [row for row in self._whole or short if trimmed(row) != header]
        for number, column in enumerate(columns):
            column.add(row[number] for row in rows if number < len(row))
        return columns

    def rows(self, found: Reading) -> Iterator[tuple[str, Row]]:
        """Yield each row with its place. A broken row is recorded in `found` as left out."""
        self._require_clear_columns(self._probed, self._whole)
        if not self._layout.has_header and self._layout.columns and not self._pairs:
            self._require_words(self._whole)
        unit = "row" if self._is_sheet else "line"
        for number, title in enumerate(self._layout.titles, 1):
            if title.strip(' \t,;|"'):
                log.info(f"{self._name}, {unit} {number} is taken as a title: {shown(title)}")
        columns, header = self._columns.items(), self._layout.header
        for row in self._raw_rows():
            place, cells = f"{self._name}, {unit} {row.line_number}", row.cells
            # Files joined with cat repeat their header.
            if cells and header[0] in cells[0] and trimmed([*map(unquote, cells)]) == header:
                continue
            try:
                cells = self._one_cell_per_column(row, place)
            except BrokenEntryError as error:
                found.leave_out("caption", place, error.reason)
            else:
                yield place, {role: [cells[n] for n in numbers] for role, numbers in columns}

    def _raw_rows(self) -> Iterator[_RawRow]:
        """Yield each row that is not empty."""
        text, start, wrong = self._text, self._layout.start, self._layout.wrong_separator
        number = text.count("\n", 0, start) + 1
        blank = f' \t\xa0"{self._separator}'
        while start < len(text):
            line = text[start : line_end(text, start)]
            if len(line) > ROW_CHARACTERS:
                row, taken = _RawRow(number, line, [], False), line
            elif wrong or (line[:1] == '"' and self._may_be_wrapped and is_quoted(line)):
                row, taken = self._split(number, unwrap(line, wrong), 0), line
            else:
                row = self._split(number, text, start)
                taken = row.text
            if row.text.strip(blank):
                yield row
            start += len(taken) + 1
            number += 1 if self._is_sheet else taken.count("\n") + 1

    def _split(self, number: int, text: str, start: int) -> _RawRow:
        """Parse the row at `start` as CSV if that gives a sound row, and else split its line."""
        end = line_end(text, start)
        line = text[start:end]
        plain = line.split(self._separator)
        if self._escaped and '"' in line and (parsed := parse_row(text, start, self._separator)):
            cells, last = self._without_padding(parsed[0]), parsed[1]
            # With too many cells, the caption is not in quotes, so any in it belong to its text.
            fits = len(cells) <= self._width or last > end
            if fits and self._quotes_hold(plain, cells, text[end:last]):
                return _RawRow(number, text[start:last], cells, True)
        return _RawRow(number, line, self._without_padding(plain), False)

    def _without_padding(self, cells: list[str]) -> list[str]:
        while len(cells) > self._width and not unquote(cells[-1]).strip():
            cells.pop()
        return cells

    def _quotes_hold(self, plain: list[str], quoted: list[str], later_lines: str) -> bool:
        """Return False where a quote that belongs to the text would swallow other cells or rows."""
        if len(quoted) < self._width == len(plain) and self._pairs:
            return False
        if not later_lines or len(plain) < self._width:
            return True
        return not any(map(self._is_row, later_lines.split("\n")))

    def _is_row(self, line: str) -> bool:
        cells = line.split(self._separator)
        if len(cells) < self._width:
            return False
        key = cells[self._key if self._key < self._texts[0] else self._key - self._width]
        if self._pairs:
            return self._separator == "\t" and read_label(key) is not None
        return is_picture_name(key) or ("picture" not in self._columns and key.isdecimal())

    def _one_cell_per_column(self, row: _RawRow, place: str) -> list[str]:
        if not (cells := row.cells):
            raise BrokenEntryError(place, f"the row is longer than {ROW_CHARACTERS:,} characters")
        if len(cells) != self._width:
            cells = self._mended(cells, place)
        if self._escaped and not row.is_parsed and '"' in row.text:
            cells = list(map(unquote, cells))
        name = cells[self._key]
        if self._has_extensions and not (_EXTENSION.search(name) or is_url(name)):
            raise BrokenEntryError(place, f"{shown(name)} is not a picture's name")
        return cells

    def _mended(self, cells: list[str], place: str) -> list[str]:
        """Fit a row with too many or too few cells to the columns, if only one way is possible."""
        surplus, first = len(cells) - self._width, self._texts[0]
        if surplus > 0 and self._one_free_text:
            caption = self._separator.join(cells[first : first + surplus + 1])
            return [*cells[:first], caption, *cells[first + surplus + 1 :]]
        # One row of Flickr30k lacks the bar between its number and its caption.
        after_number = self._columns.get("number") == [first - 1] and len(cells) >= first
        if surplus == -1 and after_number and (parts := _NUMBERED.fullmatch(cells[first - 1])):
            return [*cells[: first - 1], *parts.groups(), *cells[first:]]
        if surplus < 0 and len(cells) > max(first, self._key):
            return cells + [""] * -surplus
        fix = "; put quotes around text that holds the separator" if surplus > 0 else ""
        reason = f"the row has {len(cells):,} cell(s), and the table {self._width} columns{fix}"
        raise BrokenEntryError(place, reason)

    def _require_clear_columns(self, probed: list[list[str]], whole: list[list[str]]) -> None:
        """Refuse a table whose rows all have too many cells, since a column must lack its name."""
        first = self._texts[0]
        cut_up = [cells for cells in probed if len(cells) > self._width]
        rests = (cell for row in cut_up for cell in row[first + 1 :])
        in_prose = self._separator in ",;" and any(cell[:1] == " " for cell in rests)
        unnamed = len(cut_up) > 1 and not whole and not in_prose
        if not self._layout.has_header and (titles := self._layout.titles):
            names = titles[-1].split(self._separator)
            unnamed |= len(names) > self._width and all(len(row) == len(names) for row in probed)
        if unnamed:
            fix = "Name each in the header, such as image,caption,other."
            if not self._layout.has_header:
                first_row = (self._probed or [[]])[0][:20]
                cells = ", ".join(f"{n} is {shown(cell)}" for n, cell in enumerate(first_row, 1))
                fix = (
                    f"In its first row, {cells}. Name the columns by number, such as "
                    "--image-column 1 --caption-column 2."
                )
            raise UserError(
                f"{self._name} has more columns than {' and '.join(self._layout.header)}, and it "
                f"is unclear what they hold. {fix}"
            )

    def _require_words(self, whole: list[list[str]]) -> None:
        """Refuse a table without a header whose "captions" are numbers, links or splits."""
        cells = [cell for row in whole if (cell := row[self._texts[0]].strip())]
        if cells and all(_NO_CAPTION.fullmatch(cell) or split_word(cell) for cell in cells):
            raise UserError(
                f"{self._name} has no column of captions: beside the pictures stand values such "
                f"as {shown(cells[0])}. If these are captions, give "
                f"--caption-column {self._texts[0] + 1}."
            )


def _escapes_quotes(rows: list[_RawRow]) -> bool:
    """Tell whether a TSV file quotes its cells as CSV does.

    MRPC and many others do not, and there even the quotes around a whole cell belong to its text.
    """
    bare = doubled = 0
    for row in rows:
        for cell in row.cells if row.is_parsed else map(unquote, row.cells):
            if '"' in cell:
                is_escaped = '"{}"'.format(cell.replace('"', '""')) in row.text
                bare, doubled = bare + (not is_escaped), doubled + is_escaped
    return not bare or bare < doubled
