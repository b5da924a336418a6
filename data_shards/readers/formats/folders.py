"""Hugging Face's image folders, and what all folders of captioned pictures share."""

import logging
import os
from pathlib import Path, PurePosixPath, PureWindowsPath

from paracap.data_shards.common.input_files import is_file
from paracap.data_shards.format.pictures import warn_of_other_files
from paracap.data_shards.format.records import CaptionedImage, Location
from paracap.data_shards.readers.formats.rows import read_rows
from paracap.data_shards.readers.reading import BrokenEntryError, Reading, checked_name
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import SPLIT_WORDS, split_in_path
from paracap.data_shards.readers.tables.columns import is_picture_name

log = logging.getLogger(__name__)

_METADATA = ("metadata.jsonl", "metadata.csv")


class ImageFolderReader:
    takes = ("folder", "file")

    def recognises(self, source: Source) -> bool:
        if source.kind == "folder":
            return bool(metadata_files(source))
        return source.path.name.lower() in _METADATA and "picture" in source.columns

    def read(self, source: Source) -> Reading:
        found, whole = Reading(), source.kind == "folder"
        root = root_of(source.path if whole else source.path.parent)
        paths = metadata_files(source) if whole else []
        for metadata in [Source(path, options=source.options) for path in paths] or [source]:
            first = len(found.images)
            read_rows(metadata, found)
            listed, found.images = found.images[first:], found.images[:first]
            for image in listed:
                _locate(image, metadata.path, root, found)
        if whole:
            _add_unlisted(source, root, found)
        forget_locations_if_no_picture_exists(found)
        return found


def metadata_files(source: Source) -> list[Path]:
    return [path for path in source.files if path.name.lower() in _METADATA]


def root_of(folder: Path) -> Path:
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


def add_picture(path: Path, root: Path, found: Reading) -> CaptionedImage | None:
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
            add_picture(path, root, found)
    pictures = [path for path in source.files if is_picture_name(path.name)]
    named = [source.path / os.path.relpath(root / file, source.path) for file in listed]
    warn_of_other_files(source.path, source.files, [*pictures, *named])
    if others:
        log.warning(f"No metadata names {len(others):,} picture(s), such as {others[0]}.")


def forget_locations_if_no_picture_exists(found: Reading) -> None:
    """Let the captions serve as text alone, or with pictures that lie elsewhere."""
    if not any(image.location and is_file(image.location.path) for image in found.images):
        for image in found.images:
            image.location = None
