"""Flickr8k's token file, with the three lists of splits beside it."""

import logging
import re
from pathlib import Path

from data_shards.errors import UserError
from data_shards.readers.base import add_caption
from data_shards.readers.text import TextFile, read_text
from data_shards.records import CaptionedImage, CaptionSet, LeftOut

log = logging.getLogger(__name__)

_EXTENSION = r"\.(?:jpe?g|png|webp|bmp|gif|tiff?)"
# One picture is also spelt with ".1" after its extension.
_NUMBER = r"(?:\.\d+)?#\d+"
_LINE = re.compile(rf'\s*"?(.+?{_EXTENSION}){_NUMBER}"? *[\t,;|]?(.*)', re.IGNORECASE)
_RUN_ON = re.compile(rf"(?<![\w-])(?=[\w-]+{_EXTENSION}{_NUMBER}\s)", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_LISTS = {"train": "train", "dev": "val", "test": "test"}


class Flickr8kReader:
    name = "flickr8k"

    def recognises(self, file: TextFile) -> bool:
        head = file.text[:20_000].split("\n")[:50]
        return file.json is None and any(_LINE.match(line[:500]) for line in head)

    def read(self, file: TextFile) -> CaptionSet:
        found = CaptionSet()
        images: dict[str, CaptionedImage] = {}
        lines = file.text.split("\n")
        _require_two_columns(lines, file.path)
        for number, line in enumerate(lines, 1):
            place = f"{file.path}, line {number}"
            if not line.strip(' \t,;|"\xa0'):
                continue
            if not _LINE.match(line):
                if images:
                    reason = "not of the form name.jpg#0<TAB>caption"
                    found.left_out.append(LeftOut("caption", place, reason))
                else:
                    log.info(f"{place} is taken as a title or header.")
                continue
            for name, caption in _entries(line):
                image = images.setdefault(name, CaptionedImage(name, name))
                add_caption(found, image, caption, place)
        found.images = list(images.values())
        _apply_lists(file.path.parent, images, found)
        return found


def _require_two_columns(lines: list[str], path: Path) -> None:
    """A caption may hold a tab, but when all do, a spreadsheet has added or moved a column."""
    rows = [entry for line in lines[:1000] if _LINE.match(line) for entry in _entries(line)]
    moved = all("\t" in name for name, _ in rows)
    if rows and (moved or (len(rows) > 1 and all("\t" in caption for _, caption in rows))):
        raise UserError(
            f"{path} has other columns than name.jpg#0<TAB>caption, or has them in another order. "
            "Keep just those two."
        )


def _entries(line: str) -> list[tuple[str, str]]:
    """The (picture, caption) pairs of a line: several, where lines were run together."""
    match = _LINE.match(line)
    assert match is not None
    name, caption = match[1], match[2]
    following = _RUN_ON.search(caption) if "#" in caption else None
    if following:
        return [(name, caption[: following.start()]), *_entries(caption[following.start() :])]
    # Spreadsheets pad rows with separators, and quote a field that holds a quote or a separator.
    caption = caption.strip()
    if "\t" not in line:
        caption = caption.rstrip(",;|")
    quoted = _QUOTED.fullmatch(caption)
    return [(name, quoted[1].replace('""', '"') if quoted else caption)]


def _apply_lists(folder: Path, images: dict[str, CaptionedImage], found: CaptionSet) -> None:
    beside = {path.name.lower(): path for path in folder.iterdir()}
    for word, split in _LISTS.items():
        path = beside.get(f"flickr_8k.{word}images.txt")
        if path is None:
            continue
        for number, line in enumerate(read_text(path).split("\n"), 1):
            name, place = line.strip(' \t,;"\xa0'), f"{path}, line {number}"
            if not name:
                continue
            if name not in images:
                found.left_out.append(LeftOut("picture", place, f"{name} has no captions"))
            elif images[name].split not in (None, split):
                raise UserError(
                    f"{place}: {name} is also in the {images[name].split} list. Keep it in one."
                )
            else:
                images[name].split = split
    if any(image.split for image in images.values()):
        for image in images.values():
            image.split = image.split or "unlisted"
