"""Keeping text as text in a CSV file that a spreadsheet may open."""

import re

# A formula, a number or a date, or what a reader of captions would take for a list. Apostrophes
# before those count too, so that escaping can be undone. The review page's script uses it as well.
NOT_PLAIN_TEXT = r"^'*(?:\s*[=+@\[{-]|[0-9][0-9.,/:%eE+ -]*$|(?:TRUE|FALSE|True|False|true|false)$)"
_NOT_PLAIN_TEXT = re.compile(NOT_PLAIN_TEXT)


def escaped(text: str) -> str:
    return "'" + text if _NOT_PLAIN_TEXT.match(text) else text


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_PLAIN_TEXT.match(cell) else cell
