"""Flickr8k's token file, with the three lists of splits beside it."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import list_files
from paracap.data_shards.format.pictures import EXTENSIONS
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers.limits import ROW_CHARACTERS
from paracap.data_shards.readers.reading import BrokenEntryError, Reading, checked_name, id_key
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import UNLISTED
from paracap.data_shards.readers.tables.cells import is_quoted, unquote
from paracap.data_shards.readers.text import read_text

log = logging.getLogger(__name__)

_EXTENSION = f"(?:{'|'.join(map(re.escape, sorted(EXTENSIONS, key=len, reverse=True)))})"
# One picture is also spelt with ".1" after its extension.
_NUMBER = r"(?:\.\d++)?#\d++"
# Lines added by hand may lack the number.
_START = re.compile(
    rf'\s*+"?+(.+?{_EXTENSION})(?:( ?{_NUMBER})"?+ *+[\t,;|]?|"?+ *+\t)', re.IGNORECASE
)
_RUN_ON = re.compile(rf"(?<![\w-])([\w-]++{_EXTENSION}){_NUMBER}(?:[\t,;|]| )", re.IGNORECASE)
_ANY_NUMBER = re.compile(r"#\d++\t")
_LINES_OF_A_CAPTION = 50
_FLICKR_NAME = re.compile(r"(?<!\d)\d++_[0-9a-f]{10}\.jpg\Z")
_LISTED = re.compile(rf"(.+{_EXTENSION})(?:\.\d+)?", re.IGNORECASE)
_LISTS = {"train": "train", "dev": "val", "test": "test"}
_PADDING = ' \t,;|"\xa0'


class Flickr8kReader:
    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        if source.is_json or source.options.columns:
            return False
        starts = [_START.match(line[:500]) for line in source.text[:50_000].split("\n")[:50]]
        numbered = [start[1] for start in starts if start and start[2]]
        # In a table's row, a picture's name comes before a caption that mentions x.jpg#1.
        return any(not re.search(rf'{_EXTENSION}"? *[,;|]', name, re.I) for name in numbered)

    def read(self, source: Source) -> Reading:
        found = Reading()
        images: dict[str, CaptionedImage] = {}
        lines = source.text.split("\n")
        _require_two_columns(lines, source.path)
        for number, line in _whole_lines(lines):
            place = f"{source.path}, line {number}"
            if len(line) > ROW_CHARACTERS:
                reason = f"the line is longer than {ROW_CHARACTERS:,} characters"
                found.leave_out("caption", place, reason)
            elif entries := list(_entries(line)):
                for name, caption in entries:
                    _add(found, images, name, caption, place)
            elif not line.strip(_PADDING):
                continue
            elif images or _ANY_NUMBER.search(line):
                found.leave_out("caption", place, "not of the form name.jpg#0<TAB>caption")
            else:
                log.info(f"{place} is taken as a title or header.")
        found.images = list(images.values())
        _apply_split_lists(source.path.parent, images, found)
        return found


def _whole_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, joining those of a quoted caption with line breaks."""
    taken = 0
    for number, line in enumerate(lines, 1):
        if number <= taken:
            continue
        if line.count('"') % 2 and (start := _START.match(line)):
            joined = line[start.end() :]
            for count, later in enumerate(lines[number : number + _LINES_OF_A_CAPTION], 1):
                if not joined.startswith('"') or _START.match(later):
                    break
                if is_quoted(joined := f"{joined}\n{later}"):
                    line, taken = line[: start.end()] + joined, number + count
                    break
        yield number, line


def _add(
    found: Reading, images: dict[str, CaptionedImage], name: str, caption: str, place: str
) -> None:
    try:
        name = checked_name(name, place)
    except BrokenEntryError as error:
        found.leave_out("caption", place, error.reason)
        return
    found.add_caption(images.setdefault(id_key(name), CaptionedImage(name, name)), caption, place)


def _require_two_columns(lines: list[str], path: Path) -> None:
    """Refuse a file whose captions all hold a tab: a spreadsheet has added or moved a column."""
    rows = [entry for line in lines[:1000] for entry in _entries(line[:ROW_CHARACTERS])]
    moved = all("\t" in name for name, _ in rows)
    if rows and (moved or (len(rows) > 1 and all("\t" in caption for _, caption in rows))):
        raise UserError(
            f"{path} has other columns than name.jpg#0<TAB>caption, or has them in another order. "
            "Keep just those two."
        )


def _entries(line: str) -> Iterator[tuple[str, str]]:
    """Yield the picture and caption of a line, or several if lines were run together."""
    if (first := _START.match(line)) is None:
        return
    name, start = first[1], first.end()
    for following in _RUN_ON.finditer(line, start) if line.find("#", start) >= 0 else ():
        # With no full stop between them, the caption's last word and the name are one word.
        word, flickr_name = following[1], _FLICKR_NAME.search(following[1])
        next_name = name if word.endswith(name) else flickr_name[0] if flickr_name else word
        yield name, line[start : following.end(1) - len(next_name)]
        name, start = next_name, following.end()
    # Spreadsheets pad rows with separators, and quote a field that holds a quote or a separator.
    caption = line[start:].strip()
    yield name, unquote(caption if "\t" in line else caption.rstrip(",;|"))


def _apply_split_lists(folder: Path, images: dict[str, CaptionedImage], found: Reading) -> None:
    """Give the images their splits, from the lists that lie beside the token file."""
    beside = {
        path.name.lower(): path
        for path in (folder.iterdir() if folder.is_dir() else list_files(folder))
    }
    for word, split in _LISTS.items():
        path = beside.get(f"flickr_8k.{word}images.txt")
        if path is None:
            continue
        for number, line in enumerate(read_text(path).split("\n"), 1):
            listed, place = _LISTED.fullmatch(line.strip(_PADDING)), f"{path}, line {number}"
            if listed and (image := images.get(id_key(listed[1]))):
                found.assign(image, split)
            elif listed:
                found.leave_out("picture", place, f"{listed[1][:200]} has no captions", split)
            elif line.strip(_PADDING):
                log.warning(f"{place} is not a picture's name, and is passed over.")
    if any(image.split for image in images.values()):
        for image in images.values():
            image.split = image.split or UNLISTED
