"""The small text files that go with single pictures, in a folder or in a tar."""

import logging
import re
from collections.abc import Iterable

from paracap.data_shards.readers.options import ReadOptions

log = logging.getLogger(__name__)

_EMPTY_LINE = re.compile(r"\S\s*\n[ \t]*\n\s*\S")
_NEXT_SENTENCE = re.compile(r"[^\W\d]{2}[.!?][\"')\u201d]? +[^\W\da-z]|[\u3002\u0964] ?\w")
_LONG_LINE = 250


def caption_extensions(options: ReadOptions) -> tuple[str, ...]:
    named = options.caption_extension
    return (f".{named.lower().removeprefix('.')}",) if named else (".txt", ".caption")


def _is_prose(text: str) -> bool:
    """Tell whether a text has paragraphs: empty lines between runs of several sentences."""
    if _EMPTY_LINE.search(text) is None:
        return False
    return bool(_NEXT_SENTENCE.search(text)) or max(map(len, text.split("\n"))) > _LONG_LINE


class LineSplitter:
    """Decides whether each line of a text is a caption, or the whole text is one."""

    def __init__(self, texts: Iterable[str], options: ReadOptions, place: object) -> None:
        self._choice = options.caption_lines
        if self._choice:
            return
        several = [text for text in texts if "\n" in text.strip()]
        prose = sum(map(_is_prose, several))
        if 2 * prose > len(several):  # One program wrote them all, so the others are prose too.
            self._choice, prose = "joined", len(several)
        if prose:
            log.warning(
                f"{prose:,} text(s) in {place} have paragraphs, so each is read as one caption. "
                "Confirm that with --caption-lines joined, or give --caption-lines separate to "
                "make each line a caption."
            )
        elif spaced := sum(1 for text in several if _EMPTY_LINE.search(text)):
            log.warning(
                f"{spaced:,} text(s) in {place} have empty lines between sentences, and each line "
                "is read as a caption. Confirm that with --caption-lines separate, or give "
                "--caption-lines joined to make each text one caption."
            )

    def captions(self, text: str) -> list[tuple[int, str]]:
        """Return the captions in a text, each with the number of its line."""
        if self._choice == "joined" or (not self._choice and _is_prose(text)):
            return [(1, text)] if text.strip() else []
        return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def are_tags(texts: Iterable[str]) -> bool:
    """Tell whether most texts are lists such as "no humans, blue theme, ball"."""
    votes = [
        text.count(",") > 1
        and len(text.split()) < 3 * (text.count(",") + 1)
        and "." not in text[-2:]
        for text in texts
    ]
    return 2 * sum(votes) > len(votes)
