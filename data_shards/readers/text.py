"""Decode text files in whatever way editors, Windows and spreadsheets have saved them."""

import codecs
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.code_pages import ASCII, WESTERN, plausible_code_pages
from paracap.data_shards.readers.json_text import parse_document, starts_as_json
from paracap.data_shards.readers.limits import SAMPLE_TEXT_BYTES

log = logging.getLogger(__name__)

UTF8 = "utf-8"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # It starts as UTF-16's does, so it comes first.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SAMPLE_WORDS, _SAMPLE_FILES = 2000, 500


def wide_encoding(content: bytes) -> str | None:
    """Return the codec of UTF-16 or UTF-32 text, given its start. For other text, return None."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, the zeros of ASCII characters show the byte order.
    head = content[:2000]
    if head.count(0) > len(head) // 8:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return None


def find_encoding(content: bytes, likely_page: str = WESTERN) -> str | None:
    """Return the codec of some text, or None if it cannot be told.

    Text that is UTF-8 but for a few broken bytes counts as UTF-8, so that only their rows are lost.
    """
    if wide := wide_encoding(content):
        return wide
    share = _share_of_utf8(content)
    if share > 0.9:
        return UTF8
    if share > 0.1 or content.startswith(codecs.BOM_UTF8):
        return None  # Files in two encodings were joined, since chance makes little valid UTF-8.
    # charset-normalizer looks at a few pieces of its input, so it gets only the words that tell.
    lines = (line for line in content.splitlines() if not line.isascii())
    words = (word[:200] for line in lines for word in line.split() if not word.isascii())
    sample = b" ".join(islice(words, _SAMPLE_WORDS))
    pages = plausible_code_pages(sample, likely_page)
    if len(pages) > 1:
        best = from_bytes(sample, cp_isolation=pages, threshold=1).best()
        pages = [best.encoding] if best else []
    return pages[0] if pages else None


def _share_of_utf8(content: bytes) -> float:
    """Return the share of the bytes above ASCII that belong to valid UTF-8 characters."""
    valid = content if content.isascii() else content.decode(UTF8, "ignore").encode()
    if len(valid) == len(content):
        return 1
    return len(valid.translate(None, ASCII)) / len(content.translate(None, ASCII))


class SmallTexts:
    """Many small texts that belong together, such as the side files of a folder.

    One line is often too little to show its code page, so `paths` are sampled together. There is
    also one warning for all the texts, and not one each.
    """

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self._paths = paths
        self.guesses: list[tuple[object, str]] = []  # Each text's name, and its code page.

    @cached_property
    def likely_page(self) -> str:
        return find_encoding(b"\n".join(islice(self._not_unicode(), _SAMPLE_FILES))) or WESTERN

    def _not_unicode(self) -> Iterator[bytes]:
        for path in self._paths:
            with suppress(OSError), path.open("rb") as stream:  # Its reader reports the error.
                content = stream.read(SAMPLE_TEXT_BYTES)
                if not wide_encoding(content) and _share_of_utf8(content) < 1:
                    yield content[:2000]

    def warn(self) -> None:
        if self.guesses:
            _warn_of_guess(*self.guesses[0], others=len(self.guesses) - 1)


def read_text(path: Path, group: SmallTexts | None = None) -> str:
    """Return the text of a user's file, as `decode_text` gives it."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return decode_text(content, path, group)


def decode_text(content: bytes, name: object, group: SmallTexts | None = None) -> str:
    """Return the text, without byte-order marks, and with every kind of line end as a newline."""
    expected = wide_encoding(content) or UTF8
    try:
        text = content.decode(expected)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        encoding = find_encoding(content, group.likely_page if group else WESTERN)
        try:
            # A broken UTF-8 character stays as a surrogate, for which its row is left out later.
            errors = "surrogateescape" if encoding == UTF8 else "strict"
            text = content.decode(encoding or expected, errors)
        except UnicodeDecodeError:
            raise UserError(
                f"{name}, line {line}: not {expected} text. Save the file as UTF-8."
            ) from None
        if encoding and encoding != UTF8:
            if group:
                group.guesses.append((name, encoding))
            else:
                _warn_of_guess(f"{name}, line {line}", encoding)
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a").removeprefix("\ufeff")
    return text.replace("\n\ufeff", "\n")  # Files joined with cat keep their marks.


def _warn_of_guess(place: object, page: str, others: int = 0) -> None:
    more = f" So are {others:,} more." if others else ""
    log.warning(
        f"{place}: not UTF-8, so the file is read as {page.replace('cp', 'Windows-')}.{more} "
        "If letters come out wrong, save the text as UTF-8."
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
