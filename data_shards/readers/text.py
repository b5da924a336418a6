"""Decode text files in whatever way editors, Windows and spreadsheets have saved them."""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import chardet

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import read_file
from paracap.data_shards.readers.json_text import parse_document, starts_as_json

log = logging.getLogger(__name__)

WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
UNICODE = ("ascii", "utf-8", "utf-8-sig", *WIDE)
# Those that Windows saves in. Each further candidate, such as Mac Roman, adds wrong guesses.
CODE_PAGES = (
    *(f"cp{number}" for number in (874, 932, 949, *range(1250, 1258))),
    *("gb18030", "big5hkscs"),
    "iso8859-9",  # Without it, chardet takes a few lines of Turkish for Icelandic.
)
# One line of real text scores 0.01 or more. Damaged UTF-8 that is taken for Arabic scores less.
_LEAST_CONFIDENCE = 0.005
_NOT_ASCII = re.compile(r"[^\0-\x7f]")


def detect_encoding(content: bytes, code_pages: Sequence[str] = CODE_PAGES) -> str | None:
    """Return the codec of some text, or None if chardet finds none."""
    if _is_damaged_utf8(content):
        return "utf-8"
    guess = chardet.detect(
        content.rstrip(b"\x1a"),  # DOS ends a file with it.
        max_bytes=len(content) + 1,  # The only accent may be in the last line.
        include_encodings=(*UNICODE, *code_pages),
        compat_names=False,
        no_match_encoding=None,
    )
    return guess["encoding"] if guess["confidence"] >= _LEAST_CONFIDENCE else None


def _is_damaged_utf8(content: bytes) -> bool:
    """Tell whether a few broken characters are all that keeps some text from being UTF-8.

    Only their rows should be left out. chardet would rule UTF-8 out, and garble all the others.
    """
    valid = content.decode("utf-8", "ignore").encode()
    broken = len(content) - len(valid)
    return 0 < 9 * broken < len(valid.translate(None, bytes(range(128))))


def read_text(path: Path) -> str:
    """Return the text of a user's file, with every kind of line end as a newline."""
    try:
        content = read_file(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    text = _decode(content, encoding := detect_encoding(content), path)
    if encoding in CODE_PAGES:
        _warn_of_guess(path, text, encoding)
    return text


class SmallTexts:
    """Many small texts that belong together, such as the side files of a folder, by their names.

    One line is often too little to show its code page, so those that are in one are judged
    together. There is also one warning for all of them.
    """

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = contents
        self._encodings: dict[str, str | None] = dict.fromkeys(contents, "utf-8")
        if detect_encoding(b"\n".join(contents.values())) in ("ascii", "utf-8"):
            return  # This saves a call for each of what may be millions of texts.
        self._encodings = {name: detect_encoding(content) for name, content in contents.items()}
        guessed = [name for name in contents if self._encodings[name] in CODE_PAGES]
        if guessed and (page := detect_encoding(b"\n".join(contents[name] for name in guessed))):
            self._encodings |= dict.fromkeys(guessed, page)
        if guessed:
            first, encoding = guessed[0], str(self._encodings[guessed[0]])
            _warn_of_guess(first, contents[first].decode(encoding, "replace"), encoding, guessed)

    def text(self, name: str) -> str:
        return _decode(self._contents[name], self._encodings[name], name)


def _decode(content: bytes, encoding: str | None, name: object) -> str:
    if encoding is None:
        raise UserError(f"{name} is damaged, or is text in an unknown encoding. Save it as UTF-8.")
    try:
        # A character that is cut off stays as a surrogate, for which its row is left out later.
        text = content.decode(encoding, "surrogateescape")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{name}, byte {error.start:,}: not {encoding} text. Save the file as UTF-8."
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a").removeprefix("\ufeff")
    return text.replace("\n\ufeff", "\n")  # Files joined with cat keep their byte-order marks.


def _warn_of_guess(name: object, text: str, encoding: str, group: Sequence[str] = ()) -> None:
    """Name the code page, and show some text in it, so that a wrong guess is seen at once."""
    start = found.start() if (found := _NOT_ASCII.search(text)) else 0
    example = text[max(start - 20, text.rfind("\n", 0, start) + 1) : start + 30].split("\n")[0]
    more = f" So are {len(group) - 1:,} more." if len(group) > 1 else ""
    log.warning(
        f"{name} is not UTF-8, so it is read as {encoding.replace('cp', 'Windows-')}, as in "
        f"{example.strip()!r}.{more} If letters come out wrong, save the text as UTF-8."
    )


class TextFile:
    """A file that several readers may look at, which is decoded and parsed only once."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def text(self) -> str:
        return read_text(self.path)

    @cached_property
    def json(self) -> Any:
        """The parsed document, or None if the text does not start as JSON does."""
        return parse_document(self.text, self.path) if starts_as_json(self.text) else None
