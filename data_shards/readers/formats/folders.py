"""Folders that hold their own captions: Hugging Face's image folders, and side files."""

import logging
import os
import re
from pathlib import Path, PurePosixPath, PureWindowsPath

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage, Location
from paracap.data_shards.readers.formats.rows import read_rows
from paracap.data_shards.readers.limits import SAMPLE_TEXT_BYTES
from paracap.data_shards.readers.reading import BrokenEntryError, Reading, checked_name
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import SPLIT_WORDS, split_in_path
from paracap.data_shards.readers.tables.columns import is_picture_name
from paracap.data_shards.readers.text import SmallTexts, detect_encoding

log = logging.getLogger(__name__)

_METADATA = ("metadata.jsonl", "metadata.csv")
_NOT_PLAIN = re.compile(r"\A\s*[\[{]|\S\t+\S|\.(?:jpe?g|png|webp)\b", re.IGNORECASE)
_NO_CAPTIONS = ("readme", "license", "licence", "classes")


class ImageFolderReader:
    takes = ("folder", "file")

    def recognises(self, source: Source) -> bool:
        if source.kind == "folder":
            return bool(_metadata_files(source))
        return source.path.name.lower() in _METADATA and "picture" in source.columns

    def read(self, source: Source) -> Reading:
        found, whole = Reading(), source.kind == "folder"
        root = _root(source.path if whole else source.path.parent)
        for metadata in map(Source, _metadata_files(source)) if whole else [source]:
            first = len(found.images)
            read_rows(metadata, found)
            listed, found.images = found.images[first:], found.images[:first]
            for image in listed:
                _locate(image, metadata.path, root, found)
        if whole:
            _add_unlisted(source, root, found)
        _forget_locations_if_no_picture_exists(found)
        return found


class SideFileReader:
    takes = ("folder",)

    def recognises(self, source: Source) -> bool:
        pairs, lone_texts = _pair_up(source.files)
        if pairs:
            return any(side for _, side in pairs)
        return len(lone_texts) > 1 and all(map(_holds_plain_lines, lone_texts[:20]))

    def read(self, source: Source) -> Reading:
        found, root = Reading(), _root(source.path)
        pairs, lone_texts = _pair_up(source.files)
        for text in lone_texts:
            if text.stem.lower() in _NO_CAPTIONS:
                log.info(f"{text} has no picture, and is not read as captions.")
            else:
                name = text.stem if is_picture_name(text.stem) else f"{text.stem}.jpg"
                pairs.append((text.with_name(name), text))
        contents = _side_file_bytes([side for _, side in pairs if side], found)
        texts = SmallTexts(contents)
        for picture, side in pairs:
            if (image := _add_picture(picture, root, found)) and str(side) in contents:
                _add_captions(str(side), texts, image, found)
        _forget_locations_if_no_picture_exists(found)
        return found


def _metadata_files(source: Source) -> list[Path]:
    return [path for path in source.files if path.name.lower() in _METADATA]


def _root(folder: Path) -> Path:
    """Return the folder that names are relative to. A split's own folder is part of the name."""
    folder = Path(os.path.abspath(folder))
    return folder.parent if folder.name.lower() in SPLIT_WORDS else folder


def _locate(image: CaptionedImage, metadata: Path, root: Path, found: Reading) -> None:
    """Add an image to `found`, with the path that its name has beside its metadata file."""
    named = PurePosixPath(image.file)
    if named.is_absolute() or ".." in named.parts or PureWindowsPath(image.file).is_absolute():
        found.leave_out(
            "picture", str(metadata), f"{image.file} leads outside this folder", image.split
        )
        return
    path = Path(os.path.abspath(metadata.parent), named)
    file = path.relative_to(root).as_posix()
    image.id = file if image.id == image.file else image.id
    image.file, image.location = file, Location(path)
    image.split = image.split or split_in_path(file)
    found.images.append(image)


def _add_picture(path: Path, root: Path, found: Reading) -> CaptionedImage | None:
    path = Path(os.path.abspath(path))
    try:
        file = checked_name(path.relative_to(root).as_posix(), "")
    except BrokenEntryError as error:
        found.leave_out("picture", ascii(str(path)), f"{error.reason}; rename it")
        return None
    found.images.append(CaptionedImage(file, file, [], split_in_path(file), Location(path)))
    return found.images[-1]


def _add_unlisted(source: Source, root: Path, found: Reading) -> None:
    """Add the pictures of a split without metadata, to be captioned. Warn of the others."""
    listed, described = {i.file for i in found.images}, {i.split for i in found.images}
    others = []
    for path in (path for path in source.files if is_picture_name(path.name)):
        file = Path(os.path.abspath(path)).relative_to(root).as_posix()
        if file in listed:
            continue
        if split_in_path(file) in (None, *described):
            others.append(path)
        else:
            _add_picture(path, root, found)
    if others:
        log.warning(f"No metadata names {len(others):,} picture(s), such as {others[0]}.")


def _forget_locations_if_no_picture_exists(found: Reading) -> None:
    """Let the captions serve as text alone, or with pictures that lie elsewhere."""
    if not any(image.location and os.path.exists(image.location.path) for image in found.images):
        for image in found.images:
            image.location = None


def _pair_up(files: list[Path]) -> tuple[list[tuple[Path, Path | None]], list[Path]]:
    """Return each picture with its x.txt or x.jpg.txt, and the texts that have no picture."""
    texts = {path.with_suffix(""): path for path in files if path.suffix.lower() == ".txt"}
    pictures = [path for path in files if is_picture_name(path.name)]
    pairs = [(path, texts.get(path) or texts.get(path.with_suffix(""))) for path in pictures]
    taken = {side for _, side in pairs}
    return pairs, [path for path in texts.values() if path not in taken]


def _holds_plain_lines(path: Path) -> bool:
    """Tell whether a text without a picture is a side file, and not a caption file of its own."""
    if path.stat().st_size > SAMPLE_TEXT_BYTES:
        return False
    encoding = detect_encoding(content := path.read_bytes())
    return encoding is not None and not _NOT_PLAIN.search(content.decode(encoding, "replace"))


def _side_file_bytes(paths: list[Path], found: Reading) -> dict[str, bytes]:
    """Return the content of each side file by its path, and leave out those that cannot be read."""
    contents = {}
    for path in paths:
        try:
            if path.stat().st_size > SAMPLE_TEXT_BYTES:
                raise UserError(f"the file is larger than {SAMPLE_TEXT_BYTES:,} bytes")
            contents[str(path)] = path.read_bytes()
        except (UserError, OSError) as error:
            found.leave_out("caption", str(path), str(error))
    return contents


def _add_captions(name: str, texts: SmallTexts, image: CaptionedImage, found: Reading) -> None:
    try:
        lines = texts.text(name).split("\n")
    except UserError as error:
        found.leave_out("caption", name, str(error), image.split)
        return
    for number, line in enumerate(lines, 1):
        if line.strip():
            found.add_caption(image, line, f"{name}, line {number}")
