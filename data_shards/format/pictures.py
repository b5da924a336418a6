"""Find pictures in a folder, and open them as RGB whatever their mode."""

import io
import os
import stat
import unicodedata
import warnings
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import list_files
from paracap.data_shards.format.records import CaptionedImage, Location

EXTENSIONS = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"}
MOST_PIXELS = 150_000_000
MOST_BYTES = 500_000_000
# Not all that Pillow knows: it hands PostScript to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000")
_TOO_MANY_PIXELS = f"the picture has more than {MOST_PIXELS:,} pixels; scale it down"


class BadPictureError(UserError):
    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"{path}: {reason}.")
        self.reason = reason


def to_rgb(picture: Image.Image) -> Image.Image:
    """Return the picture as a viewer shows it: upright, 8-bit RGB, with transparent parts white."""
    picture.load()
    with suppress(Exception):  # Damaged EXIF data raises many kinds, and the pixels are good.
        picture = _upright(picture)
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255.
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    elif picture.mode == "F" and np.asarray(picture).max() <= 1:
        picture = picture.point(lambda value: value * 255)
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
        facts = place.path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise BadPictureError(place.path, "it is no file; check its path")
        size = facts.st_size if place.size is None else place.size
        if size > MOST_BYTES:
            reason = f"the file has more than {MOST_BYTES:,} bytes; scale the picture down"
            raise BadPictureError(place.path, reason)
        with place.path.open("rb") as stream:
            stream.seek(place.offset)
            return stream.read(size)
    except FileNotFoundError:
        raise BadPictureError(place.path, "the picture is missing; check its path") from None
    except OSError as error:
        raise BadPictureError(place.path, f"the file cannot be read ({error.strerror})") from None


def decode_picture(content: bytes, name: object) -> Image.Image:
    """Decode a picture to RGB. To be thread-safe, it leaves Pillow's warnings to the caller."""
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as picture:
            if picture.width * picture.height <= MOST_PIXELS:
                return to_rgb(picture)
        reason = _TOO_MANY_PIXELS
    except UnidentifiedImageError:
        reason = f"the file is {'not a picture' if content else 'empty'}; replace it"
        if content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
            reason = "the picture is HEIC, which Paracap cannot read; save it as JPEG"
    except Image.DecompressionBombError:
        reason = _TOO_MANY_PIXELS
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders share no base class for damaged data.
        reason = f"the picture is damaged ({error}); replace it"
    raise BadPictureError(name, reason)


def open_picture(place: Path | Location) -> Image.Image:
    place = place if isinstance(place, Location) else Location(place)
    with warnings.catch_warnings(action="ignore"):
        return decode_picture(read_picture(place), place.path)


def picture_size(place: Location) -> tuple[int, int] | None:
    """Return the upright size without decoding, or None for a picture that cannot be read."""
    with suppress(Exception), Image.open(io.BytesIO(read_picture(place)), formats=_FORMATS) as head:
        # Pillow states a TIFF's size upright already.
        turned = head.format != "TIFF" and head.getexif().get(0x0112) in (5, 6, 7, 8)
        return (head.height, head.width) if turned else head.size
    return None


def list_pictures(folder: Path) -> list[Path]:
    return list_files(folder, EXTENSIONS)


class PictureFolder:
    """Finds the picture that a caption file names: by its path, or by its name at any depth."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Give --images the folder of pictures.")
        self.folder = folder

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        for path in list_pictures(self.folder):
            by_name.setdefault(_folded(path.name), []).append(path)
        by_stem: dict[str, list[Path]] = {}  # Tables often name pictures without the extension.
        for name, paths in by_name.items():
            by_stem.setdefault(name.rpartition(".")[0], []).extend(paths)
        return by_stem | by_name

    def find(self, file: str) -> Path:
        named = PurePosixPath(file.replace("\\", "/"))
        inside = not named.is_absolute() and ".." not in named.parts
        if inside and os.path.isfile(self.folder / named):
            return self.folder / named
        matches = self._by_name.get(_folded(named.name), [])
        if folder := _folded(named.parent.name):
            # cats/1.jpg must never stand in for a missing dogs/1.jpg.
            same_folder = [path for path in matches if _folded(path.parent.name) == folder]
            matches = same_folder or [path for path in matches if path.parent == self.folder]
        if len(matches) == 1:
            return matches[0]
        if matches:
            reason = f"both {matches[0]} and {matches[1]} have this name; give its whole path"
            raise BadPictureError(file, reason)
        raise BadPictureError(file, f"the picture is missing from {self.folder}")


def locate(image: CaptionedImage, pictures: PictureFolder | None) -> Location:
    """Return where an image's picture is: where its format says, or else in `pictures`."""
    if image.location and os.path.exists(image.location.path):
        return image.location
    if pictures:
        return Location(pictures.find(image.file))
    where = f" from {image.location.path.parent}" if image.location else "; give --images"
    raise BadPictureError(image.file, f"the picture is missing{where}")


def _folded(name: str) -> str:
    """Fold a name for comparing, since Windows ignores case and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).lower()
