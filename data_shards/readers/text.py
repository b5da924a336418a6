"""Text files as editors, Windows and spreadsheets save them."""

import codecs
import logging
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from data_shards.errors import UserError
from data_shards.readers.json_text import parse_document, starts_as_json

log = logging.getLogger(__name__)

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Western words hold a few accents. Cyrillic, Greek or East Asian code pages give whole runs.
_OTHER_CODE_PAGE = re.compile(rb"[\x80-\x9f\xa1-\xff]{5}")


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:2000]
    if head.count(0) > len(head) // 8:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return "utf-8"


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return decode_text(content, path)


def decode_text(content: bytes, name: object) -> str:
    """The text, with every kind of line end as a newline."""
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        refusal = UserError(f"{name}, line {line}: not {encoding} text. Save the file as UTF-8.")
        # Damaged UTF-8 read as Windows-1252 would garble all its good letters.
        if encoding != "utf-8" or _holds_utf8(content) or _OTHER_CODE_PAGE.search(content):
            raise refusal from None
        try:
            text = content.decode("cp1252")
        except UnicodeDecodeError:
            raise refusal from None
        log.warning(f"{name} is not UTF-8 (line {line}), so it is read as Windows-1252.")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return text.replace("\n\ufeff", "\n")  # Files joined with cat keep their marks.


def _holds_utf8(content: bytes) -> bool:
    """By chance, a long Windows-1252 file has a few byte pairs that are valid UTF-8."""
    valid = sum(map(len, _UTF8_SEQUENCE.findall(content)))
    return valid * 10 > len(content.translate(None, bytes(range(128))))


class TextFile:
    """A file that several readers may look at, decoded and parsed once."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def text(self) -> str:
        return read_text(self.path)

    @cached_property
    def json(self) -> Any:
        """The parsed document, or None if the text does not start as JSON does."""
        return parse_document(self.text, self.path) if starts_as_json(self.text) else None
