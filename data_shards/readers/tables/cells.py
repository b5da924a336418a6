"""Split the rows of a table into cells, with the csv module wherever a row is well formed."""

import csv
import re
from collections.abc import Iterator

from paracap.data_shards.readers.limits import ROW_CHARACTERS

_QUOTED = re.compile(r' *+"(?:[^"]++|"")*+" *+')

# The limit is global, so it is only ever raised. A cell may hold an embedding or a whole picture.
csv.field_size_limit(max(csv.field_size_limit(), ROW_CHARACTERS))


def parse_row(text: str, start: int, separator: str) -> tuple[list[str], int] | None:
    """Return the cells of the row at `start` and where it ends, or None if it is malformed.

    Each row is parsed on its own, since the csv module takes all the rows after a quote that never
    closes for a part of that cell.
    """
    end = start - 1

    def lines(trim: bool) -> Iterator[str]:
        nonlocal end
        end = start - 1
        while end < len(text):
            line = text[end + 1 : (end := line_end(text, end + 1))]
            yield (re.sub(f'" +(?=[{separator}]|$)', '"', line) if trim else line) + "\n"

    for trim in (False, True):  # People also type spaces after a closing quote.
        try:
            rows = csv.reader(lines(trim), delimiter=separator, skipinitialspace=True, strict=True)
            return next(rows, []), end
        except csv.Error:
            continue
    return None


def split_row(text: str, separator: str, start: int = 0) -> list[str]:
    """Return the cells of the row at `start`. In a malformed row, every separator ends a cell."""
    line = text[start : line_end(text, start)]
    parsed = parse_row(text, start, separator) if '"' in line else None
    return parsed[0] if parsed else list(map(unquote, line.split(separator)))


def is_quoted(cell: str) -> bool:
    """Tell whether a whole cell is in quotes, with any quote inside it doubled."""
    return '"' in cell and _QUOTED.fullmatch(cell) is not None


def unquote(cell: str) -> str:
    return cell.strip(" ")[1:-1].replace('""', '"') if is_quoted(cell) else cell


def unwrap(line: str, wrong_separator: str) -> str:
    """Undo what a spreadsheet did to a row whose separator it did not know.

    It either took the whole row for one cell, or split it at `wrong_separator`.
    """
    if not wrong_separator:
        return unquote(line)
    cells = next(csv.reader([line], delimiter=wrong_separator), [])
    return wrong_separator.join(cells).rstrip(wrong_separator)


def line_end(text: str, start: int) -> int:
    end = text.find("\n", start)
    return len(text) if end < 0 else end
