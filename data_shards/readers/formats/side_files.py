"""A folder in which x.txt or x.caption holds the captions of x.jpg."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import file_size, read_file
from paracap.data_shards.format.pictures import UNREADABLE, unreadable_reason, warn_of_other_files
from paracap.data_shards.readers.formats.caption_texts import (
    LineSplitter,
    are_tags,
    caption_extensions,
)
from paracap.data_shards.readers.formats.folders import (
    add_picture,
    forget_locations_if_no_picture_exists,
    root_of,
)
from paracap.data_shards.readers.limits import SAMPLE_TEXT_BYTES
from paracap.data_shards.readers.reading import Reading
from paracap.data_shards.readers.source import NO_CAPTIONS, Source
from paracap.data_shards.readers.splits import split_in_path
from paracap.data_shards.readers.tables.columns import is_picture_name
from paracap.data_shards.readers.text import SmallTexts, detect_encoding

log = logging.getLogger(__name__)

_NOT_PLAIN = re.compile(r"\A\s*[\[{]|\S\t+\S|\.(?:jpe?g|png|webp)\b", re.IGNORECASE)
_BOXES = re.compile(r"(?:\s*+\d++(?: ++[\d.e-]++){4,}+)++\s*+")
_FILES_PROBED = 20

Sides = dict[str, Path]  # By the path of a side file without its extension.


class SideFileReader:
    takes = ("folder",)

    def recognises(self, source: Source) -> bool:
        sides = {key: path for kind in _sides(source).values() for key, path in kind.items()}
        if pictures := [path for path in source.files if _is_picture(path)]:
            return any(_side_of(picture, sides) for picture in pictures)
        texts = list(sides.values())
        return len(texts) > 1 and all(map(_holds_plain_lines, texts[:_FILES_PROBED]))

    def read(self, source: Source) -> Reading:
        found, root, sides = Reading(), root_of(source.path), _chosen_sides(source)
        pairs = _pair_up(source, sides, found)
        used = [path for pair in pairs for path in pair if path]
        warn_of_other_files(source.path, source.files, used)
        texts = _texts([side for _, side in pairs if side], found)
        if (
            texts
            and all(map(_BOXES.fullmatch, filter(None, texts.values())))
            and any(texts.values())
        ):
            raise UserError(
                f"{next(iter(texts))} and the other side files hold boxes, as YOLO's do, and no "
                "captions. Name the caption file, or give --caption-extension."
            )
        splitter = LineSplitter(texts.values(), source.options, source.path)
        for picture, side in pairs:
            if (image := add_picture(picture, root, found)) and str(side) in texts:
                for number, caption in splitter.captions(texts[str(side)]):
                    found.add_caption(image, caption, f"{side}, line {number}")
        forget_locations_if_no_picture_exists(found)
        return found


def _is_picture(path: Path) -> bool:
    return is_picture_name(path.name) or path.suffix.lower() in UNREADABLE


def _sides(source: Source) -> dict[str, Sides]:
    """Return the side files of each extension that the folder has."""
    kinds = {
        end: {str(p)[: -len(end)]: p for p in source.files if p.name.lower().endswith(end)}
        for end in caption_extensions(source.options)
    }
    return {end: sides for end, sides in kinds.items() if sides}


def _side_of(picture: Path, sides: Sides) -> Path | None:
    return sides.get(str(picture)) or sides.get(str(picture).rpartition(".")[0])


def _chosen_sides(source: Source) -> Sides:
    """Choose between x.txt and x.caption. Where pictures have both, one often holds tags."""
    kinds = _sides(source)
    if len(kinds) < 2 or not (both := sorted(kinds[".txt"].keys() & kinds[".caption"].keys())):
        return {key: path for sides in kinds.values() for key, path in sides.items()}
    tags = {
        end: are_tags(_texts([sides[key] for key in both[:_FILES_PROBED]], Reading()).values())
        for end, sides in kinds.items()
    }
    chosen, other = sorted(kinds, key=tags.__getitem__)
    log.warning(
        f"{len(both):,} picture(s) in {source.path} have both a .txt and a .caption file. The "
        f"{chosen} files are read{f', since the {other} files hold tags' * tags[other]}. Confirm "
        f"that with --caption-extension {chosen}, or give --caption-extension {other}."
    )
    return kinds[chosen] if tags[other] else kinds[other] | kinds[chosen]


def _pair_up(source: Source, sides: Sides, found: Reading) -> list[tuple[Path, Path | None]]:
    """Return each picture with its side file. One that is missing is taken to be x.jpg."""
    pairs = [(path, _side_of(path, sides)) for path in source.files if is_picture_name(path.name)]
    taken = {side for _, side in pairs}
    for path in (path for path in source.files if path.suffix.lower() in UNREADABLE):
        if (side := _side_of(path, sides)) and side not in taken:
            taken.add(side)
            split = split_in_path(path.relative_to(source.path).as_posix())
            found.leave_out("picture", str(path), unreadable_reason(path.suffix.lower()), split)
    for key, side in sides.items():
        if side not in taken and side.stem.lower() in NO_CAPTIONS:
            log.info(f"{side} has no picture, and is not read as captions.")
        elif side not in taken:
            pairs.append((Path(key if is_picture_name(key) else f"{key}.jpg"), side))
    return pairs


def _holds_plain_lines(path: Path) -> bool:
    """Tell whether a text without a picture is a side file, and not a caption file of its own."""
    if file_size(path) > SAMPLE_TEXT_BYTES:
        return False
    encoding = detect_encoding(content := read_file(path))
    return encoding is not None and not _NOT_PLAIN.search(content.decode(encoding, "replace"))


def _texts(paths: Iterable[Path], found: Reading) -> dict[str, str]:
    """Return the text of each side file by its path, and leave out those that cannot be read."""
    contents, texts = {}, {}
    for path in paths:
        try:
            if file_size(path) > SAMPLE_TEXT_BYTES:
                raise UserError(f"the file is larger than {SAMPLE_TEXT_BYTES:,} bytes")
            contents[str(path)] = read_file(path)
        except (UserError, OSError) as error:
            found.leave_out("caption", str(path), str(error))
    decoder = SmallTexts(contents)
    for name in contents:
        try:
            texts[name] = decoder.text(name)
        except UserError as error:
            found.leave_out("caption", name, str(error))
    return texts
