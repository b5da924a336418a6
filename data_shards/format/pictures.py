"""Find pictures in a folder, and open them as RGB whatever their mode."""

import io
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote, urlsplit

import numpy as np
import pillow_heif
from PIL import Image, ImageFile, ImageOps, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import (
    each_file,
    file_size,
    is_file,
    is_folder,
    list_files,
    open_file,
    warn_of_unused,
)
from paracap.data_shards.format.deep_pictures import has_deep_colours, to_8_bits, with_deep_colours
from paracap.data_shards.format.parquet_pictures import in_plain_file
from paracap.data_shards.format.records import CaptionedImage, Location

EXTENSIONS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".mpo", ".png", ".webp", ".bmp", ".gif", ".tif"),
    *(".tiff", ".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpx", ".ppm", ".pgm", ".pbm"),
    ".pnm",
}
# Pictures in formats that cannot be read: cameras' raw files, drawings, scans and newer codecs.
UNREADABLE = {
    *(".cr2", ".cr3", ".nef", ".arw", ".dng", ".orf", ".raf", ".rw2", ".psd", ".xcf", ".svg"),
    *(".eps", ".dcm", ".exr", ".hdr", ".jxl", ".tga", ".ico"),
}
MOST_PIXELS = 150_000_000
MOST_JPEG_PIXELS = 2 * MOST_PIXELS  # Above MOST_PIXELS, it is decoded at a quarter of its sides.
MOST_BYTES = 500_000_000
# Not all that Pillow knows: it hands PostScript to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
_TOO_MANY_PIXELS = f"the picture has more than {MOST_PIXELS:,} pixels; scale it down"
# Files that programs keep beside pictures, and that nobody expects to be captioned.
_COMPANIONS = {".txt", ".caption", ".json", ".jsonl", ".csv", ".md", ".xmp", ".aae", ".db", ".ini"}
_UPLOAD = re.compile(r"(?:\A|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)\Z")  # Label Studio's copies.
_NUMBERED = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")

pillow_heif.register_heif_opener()
# An editor's history in a PNG can pass Pillow's limit of 1 MB for one text.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


class BadPictureError(UserError):
    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"{path}: {reason}.")
        self.reason = reason


def to_rgb(picture: Image.Image) -> Image.Image:
    """Return the picture as a viewer shows it: upright, 8-bit RGB, with transparent parts white."""
    picture.load()
    with suppress(Exception):  # Damaged EXIF data raises many kinds, and the pixels are good.
        picture = _upright(picture)
    if picture.mode[0] in "IF":  # Pillow's own conversion clips such values at 255.
        picture = to_8_bits(np.asarray(picture))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    picture = picture.convert("RGB")
    picture.info = {}  # So that nothing turns it a second time.
    return picture


def _upright(picture: Image.Image) -> Image.Image:
    orientation = picture.getexif().get(0x0112, 1)
    if orientation == 1:
        return picture
    # exif_transpose writes all other tags again, and fails on those that cameras get wrong.
    bare = picture.copy()
    bare.info = {key: value for key, value in picture.info.items() if key == "transparency"}
    bare.getexif()[0x0112] = orientation
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def read_picture(place: Location) -> bytes:
    try:
        place = in_plain_file(place)
        whole = file_size(place.path)
        if not is_file(place.path):
            raise BadPictureError(place.path, "it is no file; check its path")
        size = whole if place.size is None else place.size
        if size > MOST_BYTES:
            reason = f"the file has more than {MOST_BYTES:,} bytes; scale the picture down"
            raise BadPictureError(place.path, reason)
        with open_file(place.path) as stream:
            stream.seek(place.offset)
            return stream.read(size)
    except FileNotFoundError:
        raise BadPictureError(place.path, "the picture is missing; check its path") from None
    except OSError as error:
        raise BadPictureError(place.path, f"the file cannot be read ({error.strerror})") from None


def open_header(stream: IO[bytes]) -> ImageFile.ImageFile:
    """Open a picture without decoding it."""
    is_jpeg = stream.read(3) == b"\xff\xd8\xff"
    stream.seek(0)
    # Image.open would refuse the 200 megapixels of a phone's camera.
    return JpegImagePlugin.JpegImageFile(stream) if is_jpeg else Image.open(stream, "r", _FORMATS)


def decode_picture(content: bytes, name: object) -> Image.Image:
    """Decode a picture to RGB. To be thread-safe, it leaves Pillow's warnings to the caller."""
    try:
        with open_header(io.BytesIO(content)) as picture:
            if MOST_PIXELS < picture.width * picture.height <= MOST_JPEG_PIXELS:
                picture.draft(None, (picture.width // 4, picture.height // 4))
            if picture.width * picture.height <= MOST_PIXELS:
                if has_deep_colours(picture):
                    return to_rgb(with_deep_colours(picture, open_header(io.BytesIO(content))))
                return to_rgb(picture)
        reason = _TOO_MANY_PIXELS
    except UnidentifiedImageError:
        reason = f"the file is {'not a picture' if content else 'empty'}; replace it"
        if content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
            reason = "the HEIC picture is damaged; replace it"
        elif (suffix := os.path.splitext(str(name))[1].lower()) in UNREADABLE:
            reason = unreadable_reason(suffix)
    except Image.DecompressionBombError:
        reason = _TOO_MANY_PIXELS
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders share no base class for damaged data.
        reason = f"the picture is damaged ({error}); replace it"
    raise BadPictureError(name, reason)


def unreadable_reason(suffix: str) -> str:
    return f"Paracap cannot read {suffix} files; save the picture as JPEG or PNG"


def open_picture(place: Path | Location) -> Image.Image:
    place = place if isinstance(place, Location) else Location(place)
    with warnings.catch_warnings(action="ignore"):
        return decode_picture(read_picture(place), place.path)


def picture_size(place: Location) -> tuple[int, int] | None:
    """Return the upright size without decoding, or None for a picture that cannot be read."""
    with suppress(Exception), open_header(io.BytesIO(read_picture(place))) as head:
        # Pillow states a TIFF's size upright already.
        turned = head.format != "TIFF" and head.getexif().get(0x0112) in (5, 6, 7, 8)
        return (head.height, head.width) if turned else head.size
    return None


def list_pictures(folder: Path) -> Iterator[Path]:
    """Yield a folder's pictures, also those that will prove unreadable. Warn of other files."""
    others, known = [], EXTENSIONS | UNREADABLE
    for path in each_file(folder):
        if (suffix := path.suffix.lower()) in known:
            yield path
        elif suffix not in _COMPANIONS:
            others.append(path)
    warn_of_other_files(folder, others, ())


def warn_of_other_files(folder: Path, files: Iterable[Path], used: Iterable[Path]) -> None:
    taken = set(used)
    others = [
        path for path in files if path not in taken and path.suffix.lower() not in _COMPANIONS
    ]
    names = [path.relative_to(folder) for path in others]
    warn_of_unused(folder, names, "their names are not those of pictures that Paracap can read")


class PictureFolder:
    """Finds the picture that a caption file names: by its path, or by its name at any depth."""

    def __init__(self, folder: Path) -> None:
        if not is_folder(folder):
            raise UserError(f"{folder} is not a folder. Give --images the folder of pictures.")
        self.folder = folder

    @cached_property
    def _files(self) -> list[Path]:
        return list_files(self.folder, EXTENSIONS | UNREADABLE)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Index pictures by name, by name without the extension, and by number, in that order."""
        by_name: dict[str, list[Path]] = {}
        by_stem: dict[str, list[Path]] = {}
        by_number: dict[str, list[Path]] = {}  # COCO's id 42 is the file 000000000042.jpg.
        raw: dict[str, list[Path]] = {}  # Found last, so that the error names their format.
        for path in self._files:
            by_name.setdefault(name := _folded(path.name), []).append(path)
            stem, _, extension = name.rpartition(".")
            (by_stem if f".{extension}" in EXTENSIONS else raw).setdefault(stem, []).append(path)
            if number := _NUMBERED.fullmatch(stem):
                by_number.setdefault(number[1], []).append(path)
        return by_number | raw | by_stem | by_name

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        for path in self._files:  # An upload's name loses its spaces and most punctuation.
            name = re.sub(r"[^-\w.]", "", _folded(path.name).replace(" ", "_"))
            by_name.setdefault(name, []).append(path)
        return by_name

    @cached_property
    def _with_backslashes(self) -> dict[str, Path]:
        """Readers take a backslash for Windows's separator, but on Linux a name can hold one."""
        odd = (path for path in self._files if "\\" in str(path))
        return {path.relative_to(self.folder).as_posix().replace("\\", "/"): path for path in odd}

    def find(self, file: str) -> Path:
        named = PurePosixPath(file.replace("\\", "/"))
        inside = not named.is_absolute() and ".." not in named.parts
        if inside and is_file(self.folder / named):
            return self.folder / named
        if odd := self._with_backslashes.get(str(named)):
            return odd
        if "://" in file and _folded(named.name) not in self._by_name:
            with suppress(ValueError):
                named = PurePosixPath(unquote(urlsplit(file).path))
        matches = self._by_name.get(_folded(named.name), [])
        if upload := _UPLOAD.search(unquote(file)):
            matches = matches or self._by_uploaded_name.get(_folded(upload[1]), [])
        elif folder := _folded(named.parent.name):
            # cats/1.jpg must never stand in for a missing dogs/1.jpg.
            same_folder = [path for path in matches if _folded(path.parent.name) == folder]
            matches = same_folder or [path for path in matches if path.parent == self.folder]
        if len(matches) == 1:
            return matches[0]
        if matches:
            reason = f"both {matches[0]} and {matches[1]} have this name; give its whole path"
            raise BadPictureError(file, reason)
        raise BadPictureError(file, f"the picture is missing from {self.folder}")

    def attach(self, images: Iterable[CaptionedImage]) -> None:
        """Give images the places and the true names of their pictures, where there is no doubt."""
        found = []
        for image in images:
            with suppress(BadPictureError):
                if image.location is None and image.file:
                    found.append((image, self.find(image.file)))
        claims = Counter(path for _, path in {(image.file, path) for image, path in found})
        for image, path in found:
            if claims[path] == 1 or path == self.folder / image.file:
                image.location = Location(Path(os.path.abspath(path)))
                image.file = self.true_name(image.file, path)

    def true_name(self, file: str, path: Path) -> str:
        """Return what to call a picture that was found: 000000000042.jpg, say, and not 42."""
        is_same = _folded(file.rpartition("/")[2]) == _folded(path.name)
        return file if is_same else path.relative_to(self.folder).as_posix()


def locate(image: CaptionedImage, pictures: PictureFolder | None) -> Location:
    """Return where an image's picture is: where its format says, or else in `pictures`."""
    if image.location and is_file(image.location.path):
        return in_plain_file(image.location)
    if pictures:
        return Location(pictures.find(image.file))
    where = f" from {image.location.path.parent}" if image.location else "; give --images"
    raise BadPictureError(image.file, f"the picture is missing{where}")


def _folded(name: str) -> str:
    """Fold a name for comparing, since Windows ignores case and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).lower()
