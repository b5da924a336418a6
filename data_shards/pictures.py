"""Finding pictures in a folder, and opening them whatever their mode."""

import os
import warnings
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from data_shards.errors import UserError

EXTENSIONS = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"}


class BadPictureError(UserError):
    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"{path}: {reason}.")
        self.reason = reason


def to_rgb(picture: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, transparent parts white."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255.
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def open_picture(path: Path) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as picture:
            return to_rgb(picture)
    except FileNotFoundError:
        raise BadPictureError(path, "the picture is missing; check its path") from None
    except UnidentifiedImageError:
        what = "empty" if path.stat().st_size == 0 else "not a picture"
        raise BadPictureError(path, f"the file is {what}; replace it") from None
    except Image.DecompressionBombError:
        raise BadPictureError(path, "the picture has too many pixels; scale it down") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadPictureError(path, f"the picture is damaged ({error}); replace it") from None


def list_pictures(folder: Path) -> list[Path]:
    """All pictures below `folder`, without hidden files and macOS's resource forks."""
    found = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if os.path.realpath(parent) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if name != "__MACOSX" and name[0] != ".")
        found += [
            Path(parent, name)
            for name in sorted(names)
            if name[0] != "." and os.path.splitext(name)[1].lower() in EXTENSIONS
        ]
    return found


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
            by_name.setdefault(path.name.lower(), []).append(path)
        return by_name

    def find(self, file: str) -> Path:
        named = PurePosixPath(file.replace("\\", "/"))
        inside = not named.is_absolute() and ".." not in named.parts
        if inside and os.path.isfile(self.folder / named):
            return self.folder / named
        matches = self._by_name.get(named.name.lower(), [])
        if named.parent.name:
            # cats/1.jpg must never stand in for a missing dogs/1.jpg.
            same_folder = [path for path in matches if path.parent.name == named.parent.name]
            matches = same_folder or [path for path in matches if path.parent == self.folder]
        if len(matches) == 1:
            return matches[0]
        if matches:
            reason = f"both {matches[0]} and {matches[1]} have this name; name its folder too"
            raise BadPictureError(file, reason)
        raise BadPictureError(file, f"the picture is missing from {self.folder}")
