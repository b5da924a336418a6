"""Cutting separated text into cells, whether or not its quotes are escaped.

The csv module must be told which. Given one quote that never closes, it takes all later rows for
a part of that cell, and it cannot give back the text of a caption that unquoted commas cut up.
"""

import re

_QUOTED = r' *+"(?:[^"]++|"")*+" *+'
_IS_QUOTED = re.compile(_QUOTED)


class Cutter:
    def __init__(self, separator: str) -> None:
        self.separator = separator
        mark = re.escape(separator)
        self._cell = re.compile(rf"{_QUOTED}(?![^{mark}\n])|[^{mark}\n]*+")

    def plain_row(self, width: int) -> re.Pattern[str]:
        """Matches a line of just `width` cells with no doubt about their quotes, as most are."""
        mark = re.escape(self.separator)
        cell = rf'("(?:[^"\n]++|"")*+"|[^{mark}"\n]*+)'
        return re.compile(mark.join([cell] * width))

    def cut(self, text: str, start: int = 0) -> tuple[list[str], int]:
        """The cells of the row at `start`, with their quotes still on, and where it ends."""
        cells = []
        while True:
            cell = self._cell.match(text, start)
            assert cell is not None
            cells.append(cell[0])
            if not text.startswith(self.separator, cell.end()):
                return cells, cell.end()
            start = cell.end() + 1


def is_quoted(cell: str) -> bool:
    return '"' in cell and _IS_QUOTED.fullmatch(cell) is not None


def unquote(cell: str) -> str:
    if cell.count('"') == 2 and cell[0] == '"' == cell[-1]:
        return cell[1:-1]
    return cell.strip(" ")[1:-1].replace('""', '"') if is_quoted(cell) else cell


def unwrap(line: str, outer: str) -> str:
    """A row as it was before a spreadsheet, which cut it at `outer` or nowhere, saved it again."""
    if not outer:
        return unquote(line)
    return outer.join(map(unquote, Cutter(outer).cut(line)[0])).rstrip(outer)


def line_end(text: str, start: int) -> int:
    end = text.find("\n", start)
    return len(text) if end < 0 else end
