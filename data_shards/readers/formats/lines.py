"""Text without columns: a picture and its caption on each line, or only a sentence."""

import logging
import re
from collections.abc import Iterator
from itertools import islice

from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.format.pictures import EXTENSIONS
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers.json_text import starts_as_json
from paracap.data_shards.readers.limits import NAME_CHARACTERS
from paracap.data_shards.readers.reading import BrokenEntryError, Reading, checked_name, id_key
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.tables.cells import unquote
from paracap.data_shards.readers.tables.columns import is_sentence, name_rank

log = logging.getLogger(__name__)

_EXTENSION = rf"(?i:{'|'.join(map(re.escape, sorted(EXTENSIONS)))})"
_TAGS = r"(?:#([^\W\d_][\w-]*))?(?:#\d+)?"  # As in a.jpg#swa#0: a language, and a number.
_NAMED = re.compile(rf"\s*+(.+?{_EXTENSION}){_TAGS}(?:\s*+:\s*+|\s++-\s++|\s++|\Z)")
_FIRST_WORD = re.compile(rf"\s*+([^\s#]+?){_TAGS}:?(?:\s++|\Z)")
_ID = re.compile(r"(?=.*\d)[\w-]+(?:[./][\w-]+)*", re.ASCII)
_CELL_BORDER = re.compile(r"[\t|]|[,;](?=[^\s\d])|\d[,;](?!\d{3}\b)\S")
_MENTIONS_PICTURE = re.compile(rf"\w{_EXTENSION}\b")
_FIRST_CELL = re.compile(r"\S+[,;] ")
_LINES_PROBED = 200


def _lines(source: Source) -> Iterator[tuple[str, str]]:
    numbered = enumerate(source.text.split("\n"), 1)
    return ((f"{source.path}, line {number}", line) for number, line in numbered if line.strip())


def _first_lines(source: Source) -> list[str]:
    lines = [] if source.is_json or source.is_sheet else source.text[:100_000].split("\n")
    return [line[:NAME_CHARACTERS] for line in lines if line.strip()][:_LINES_PROBED]


def _start_of_lines(lines: list[str]) -> re.Pattern[str] | None:
    """Return the pattern of the picture's name or id with which nearly all lines start."""
    for pattern in (_NAMED, _FIRST_WORD):
        starts = [
            start
            for start in map(pattern.match, lines)
            if start and start.end() < len(start.string) and "\t" not in start.string[start.end() :]
            if (not _CELL_BORDER.search(start[1]) if pattern is _NAMED else _ID.fullmatch(start[1]))
        ]
        # One line may be a title. Many sentences start with a number, but not nearly all.
        if len(starts) >= max(min(0.9 * len(lines), len(lines) - 1), 1 + (pattern is _FIRST_WORD)):
            return pattern
    return None


class LineReader:
    """Reads lines of a picture's name or id, a space, and the caption."""

    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        return _start_of_lines(_first_lines(source)) is not None

    def read(self, source: Source) -> Reading:
        found, languages = Reading(), set()
        images: dict[str, CaptionedImage] = {}
        known = _start_of_lines(_first_lines(source))
        for place, line in _lines(source):
            start = (known or _FIRST_WORD).match(line[:NAME_CHARACTERS])
            try:
                if start is None or (known is _FIRST_WORD and not _ID.fullmatch(start[1])):
                    raise BrokenEntryError(place, "it does not start with a picture's name or id")
                name = checked_name(start[1], place)
            except BrokenEntryError as error:
                if images or found.left_out:
                    found.leave_out("caption", place, error.reason)
                else:
                    log.info(f"{place} is taken as a title or header.")
                continue
            languages.add(start[2])
            image = images.setdefault(id_key(name), CaptionedImage(name, name))
            found.add_caption(image, line[start.end() :], place)
        if len(tags := sorted(filter(None, languages))) > 1:
            log.warning(
                f"{source.path} mixes captions with the tags {', '.join(tags[:10])}, and all are "
                "used. For one language, keep only its lines."
            )
        if not source.format and all(name.isdecimal() for name in images):
            log.warning(
                f"{source.path}: the number at the start of each line is taken as the id of a "
                "picture. Confirm that with --format lines, or give --format sentences."
            )
        found.images = list(images.values())
        return found


class SentenceReader:
    """Reads a text corpus. Each sentence is a set of its own, without paraphrases."""

    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        lines = _first_lines(source)
        odd = [
            line
            for line in lines
            if _CELL_BORDER.search(line) or _MENTIONS_PICTURE.search(line) or line[0] in "<{"
        ]
        plain = 2 * sum(map(is_sentence, lines)) > len(lines) and 4 * len(odd) <= len(lines)
        if len(lines) > 1 and all(map(_FIRST_CELL.match, lines)):
            return False
        return plain and not source.options.columns and not any(map(starts_as_json, lines[:10]))

    def read(self, source: Source) -> Reading:
        found = Reading(text_only=True)
        cells: Iterator[tuple[str, object]] = _lines(source)
        first = "".join(_first_lines(source)[:1])
        if not source.options.caption_column and name_rank("caption", first) is not None:
            cells = ((at, unquote(line)) for at, line in islice(_lines(source), 1, None))
        elif source.options.caption_column:
            columns = {"caption": source.columns["caption"]}
            cells = (
                (at, cell) for at, row in source.rows(found, columns) for cell in row["caption"]
            )
        for place, cell in cells:
            for sentence in cell if isinstance(cell, list) else [cell]:
                found.add_caption(group := CaptionedImage("", ""), sentence, place)
                if group.captions:
                    group.id = fingerprint(group.captions)
                    found.images.append(group)
        if not source.format:
            log.info(
                f"{source.path} is read as sentences without pictures. If each line starts with a "
                "picture's name, give --format lines."
            )
        return found
