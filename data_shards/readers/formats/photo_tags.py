"""Photos that carry their own captions, as Lightroom, digiKam and exiftool write them."""

import logging
import re
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

from defusedxml import ElementTree
from PIL import IptcImagePlugin

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.common.input_files import open_file, read_file
from paracap.data_shards.format.pictures import open_header, warn_of_other_files
from paracap.data_shards.readers.formats.folders import add_picture, root_of
from paracap.data_shards.readers.reading import Reading, shown
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.tables.columns import is_picture_name
from paracap.data_shards.readers.text import SmallTexts

log = logging.getLogger(__name__)

FIELDS = ("xmp", "iptc", "exif")  # Editors keep the earlier ones up to date.
_IMAGE_DESCRIPTION, _IPTC_CAPTION = 0x010E, (2, 120)
_DESCRIPTION = "{http://purl.org/dc/elements/1.1/}description"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
# What cameras and apps write where nobody has written a caption.
_PLACEHOLDER = re.compile(
    r"(?i:.*digital (still )?camera\W*|sony dsc|default|untitled|dcim\W.*)"
    r"|(?i:(created|processed) with .*)|\S*\d{3,}\S*|[a-z_]{1,4}"
)


class PhotoTagReader:
    takes = ("folder",)

    def recognises(self, source: Source) -> bool:
        files = set(source.files)
        pictures = (path for path in source.files if is_picture_name(path.name))
        return not source.caption_files and any(any(_tags(p, files).values()) for p in pictures)

    def read(self, source: Source) -> Reading:
        found, root, files = Reading(), root_of(source.path), set(source.files)
        fields = source.options.caption_column or FIELDS
        for unknown in (name for name in fields if name not in FIELDS):
            raise UserError(
                f"Photos have no --caption-column {unknown}. {suggest(unknown, FIELDS)}"
            )
        pictures = [path for path in source.files if is_picture_name(path.name)]
        warn_of_other_files(source.path, source.files, pictures)
        tags = {path: _tags(path, files) for path in pictures}
        contents = {f"{path}, {key}": text for path in tags for key, text in tags[path].items()}
        texts = SmallTexts(contents)
        for path in pictures:
            if (image := add_picture(path, root, found)) is None:
                continue
            places = [f"{path}, {key}" for key in fields if key in tags[path]]
            try:
                captions = [texts.text(place) for place in places]
            except UserError as error:
                found.leave_out("caption", str(path), str(error), image.split)
                continue
            if captions:
                found.add_caption(image, captions[0], places[0])
            # EXIF and IPTC often hold a copy that is cut short, or has lost its accents.
            if len({re.sub(r"[^a-z]", "", text.lower())[:20] for text in captions}) > 1:
                found.note(
                    f"photo(s) have different captions in two of {', '.join(fields)}, and the "
                    "first of these is used. --caption-column chooses one"
                )
        _warn_of_stock_text(found, source.path)
        return found


def _warn_of_stock_text(found: Reading, folder: Path) -> None:
    counts = Counter(caption for image in found.images for caption in image.captions)
    for caption, count in counts.most_common(1):
        if count > max(2, counts.total() / 2):
            log.warning(
                f"{count:,} photos in {folder} have the same caption, {shown(caption)}. If a "
                "camera wrote it, remove it, or choose another field with --caption-column."
            )


def _tags(path: Path, files: set[Path]) -> dict[str, bytes]:
    """Return a photo's captions by their fields. A damaged photo is named when it is decoded."""
    tags: dict[str, bytes] = {}
    # Pillow's parsers share no base class for damaged data.
    with warnings.catch_warnings(action="ignore"), suppress(Exception), open_file(path) as stream:
        picture = open_header(stream)
        with suppress(Exception):
            text = picture.getexif().get(_IMAGE_DESCRIPTION, "")
            # Pillow takes EXIF for Latin-1, and programs write UTF-8 or a code page.
            tags["exif"] = text.encode("latin-1") if isinstance(text, str) else bytes(text)
        with suppress(Exception):
            caption = (IptcImagePlugin.getiptcinfo(picture) or {}).get(_IPTC_CAPTION, b"")
            tags["iptc"] = b" ".join(caption) if isinstance(caption, list) else caption
        tags["xmp"] = _description(picture.info.get("xmp") or b"")
    for beside in (path.with_suffix(".xmp"), path.with_name(f"{path.name}.xmp")):
        if beside in files and (text := _description(read_file(beside))):
            tags["xmp"] = text
    tags = {key: text.strip(b"\0 \t\r\n") for key, text in tags.items()}
    return {
        key: text
        for key, text in tags.items()
        if text and not (text.isascii() and _PLACEHOLDER.fullmatch(text.decode()))
    }


def _description(packet: bytes) -> bytes:
    """Return the dc:description of an XMP packet, in its default language."""
    try:
        root = ElementTree.fromstring(packet.rstrip(b"\0 \r\n"))
    except (ElementTree.ParseError, ValueError, LookupError):
        return b""
    texts = [one for field in root.iter(_DESCRIPTION) for one in field.iter() if one.text]
    texts.sort(key=lambda one: one.get(_LANGUAGE) != "x-default")
    found = [*(one.text for one in texts), *(one.get(_DESCRIPTION, "") for one in root.iter())]
    return next((text.encode() for text in found if text.strip()), b"")
