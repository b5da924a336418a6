"""Text files as editors, Windows and spreadsheets save them."""

import codecs
import json
import logging
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from data_shards.errors import UserError

log = logging.getLogger(__name__)

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:2000]
    if head.count(0) > len(head) // 8:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return "utf-8"


def read_text(path: Path) -> str:
    """The file's text, with every kind of line end as a newline."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        refusal = UserError(f"{path}, line {line}: not {encoding} text. Save the file as UTF-8.")
        # Damaged UTF-8 read as Windows-1252 would garble all its good letters.
        if encoding != "utf-8" or _UTF8_SEQUENCE.search(content):
            raise refusal from None
        try:
            text = content.decode("cp1252")
        except UnicodeDecodeError:
            raise refusal from None
        log.warning(f"{path} is not UTF-8 (line {line}), so it is read as Windows-1252.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


class TextFile:
    """A file that several readers may look at, decoded and parsed once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path)

    @cached_property
    def json(self) -> Any:
        """The parsed document, or None if the text does not start as JSON does."""
        if not re.match(r"\s*[\[{]", self.text):
            return None
        try:
            return json.loads(self.text, strict=False)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{self.path}, line {error.lineno}, column {error.colno}: not valid JSON "
                f"({error.msg}). Mend it there, or fetch the file again if it was cut off."
            ) from None
        except RecursionError:
            raise UserError(f"{self.path}: the JSON is nested too deeply to be captions.") from None
