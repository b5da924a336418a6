"""Text files as editors, Windows and spreadsheets save them."""

import codecs
import logging
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.json_text import parse_document, starts_as_json

log = logging.getLogger(__name__)

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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


def read_text(path: Path, guessed: list[object] | None = None) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return decode_text(content, path, guessed)


def decode_text(content: bytes, name: object, guessed: list[object] | None = None) -> str:
    """The text, with every kind of line end as a newline.

    Readers of many small files collect in `guessed` those in Windows-1252, to warn only once."""
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        refusal = UserError(f"{name}, line {line}: not {encoding} text. Save the file as UTF-8.")
        valid = _share_of_utf8(content) if encoding.startswith("utf-8") else 0
        if valid > 0.9:  # The rows with a broken character are left out later.
            text = content.decode(encoding, "surrogateescape")
        # By chance, a long Windows-1252 file has a few byte pairs that are valid UTF-8.
        elif encoding != "utf-8" or valid > 0.1 or _OTHER_CODE_PAGE.search(content):
            raise refusal from None
        else:
            try:
                text = content.decode("cp1252")
            except UnicodeDecodeError:
                raise refusal from None
            if guessed is None:
                warn_of_encoding([f"{name}, line {line}"])
            else:
                guessed.append(name)
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return text.replace("\n\ufeff", "\n")  # Files joined with cat keep their marks.


def warn_of_encoding(places: Sequence[object]) -> None:
    if places:
        more = f" So are {len(places) - 1:,} more." if len(places) > 1 else ""
        log.warning(f"{places[0]}: not UTF-8, so the file is read as Windows-1252.{more}")


def _share_of_utf8(content: bytes) -> float:
    """Among the bytes above ASCII."""
    high = len(content.translate(None, bytes(range(128))))
    return len(content.decode("utf-8", "ignore").encode().translate(None, bytes(range(128)))) / high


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
