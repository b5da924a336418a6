"""Read folders of npz and npy files, one for each image. Pickled members are never opened."""

import logging
import math
import os
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from paracap.data_shards.common.input_files import list_files
from paracap.data_shards.features.base import Arrays, BrokenRowError, Catalogue, require_numbers

log = logging.getLogger(__name__)

SUFFIXES = (".npz", ".npy")
PROBED_FILES = 9
_FEATURES = ("feat", "x", "z", "features", "feats", "arr_0")
_BOXES = ("bbox", "boxes")
_SIZES = (("image_w", "image_h"), ("img_w", "img_h"), ("width", "height"))


@dataclass(frozen=True, slots=True)
class ArrayRow:
    name: str
    place: str

    def load(self) -> Arrays:
        try:
            with open(self.place, "rb") as stream:
                head = stream.read(6)
                stream.seek(0)
                if head == npy.MAGIC_PREFIX:
                    return Arrays(_read_array(stream, "the file"))
                if not head.startswith(b"PK"):
                    raise BrokenRowError(f"the file is {'not npz or npy' if head else 'empty'}")
                with zipfile.ZipFile(stream) as archive:
                    return _read_archive(archive)
        except (BrokenRowError, MemoryError):
            raise
        except Exception as error:  # zipfile, zlib and numpy's header parser share no base class.
            raise BrokenRowError(f"the file is cut short or damaged ({error})") from None


def _read_array(stream: IO[bytes], what: str) -> NDArray[Any]:
    first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)
    require_numbers(what, dtype.kind, math.prod(shape) * dtype.itemsize)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _read_archive(archive: zipfile.ZipFile) -> Arrays:
    members = {name.removesuffix(".npy"): name for name in archive.namelist()}

    def read(*keys: str) -> NDArray[Any] | None:
        for key in filter(members.__contains__, keys):
            with archive.open(members[key]) as stream:
                return _read_array(stream, f"'{key}'")
        return None

    features, boxes = read(*_FEATURES), read(*_BOXES)
    if features is None and boxes is not None and len(members) == 1:
        return Arrays(boxes)  # A file of the second folder.
    if features is None:
        raise BrokenRowError(f"it has no array feat, x or z, but {sorted(members)[:10]}")
    for keys in _SIZES:
        width, height = map(read, keys)
        if width is not None and height is not None:
            return Arrays(features, boxes, (float(width.item()), float(height.item())))
    return Arrays(features, boxes)


def scan_arrays(paths: Sequence[Path], catalogue: Catalogue) -> None:
    """List the arrays of folders that each hold regions, their boxes, or one vector an image."""
    named = {os.path.realpath(path): path for path in paths}
    roles: dict[str, list[list[ArrayRow]]] = {"regions": [], "boxes": [], "vectors": []}
    for path in named.values():
        for rows in _by_folder(path):
            roles[_role(rows)].append(rows)
    if not roles["boxes"]:
        roles["boxes"] = [rows for path in named.values() for rows in _boxes_beside(path)]
    for rows in roles["vectors"] if roles["regions"] else ():
        log.info(f"{Path(rows[0].place).parent} has one vector for each image, and is not read.")
    catalogue.features += (row for rows in roles["regions"] or roles["vectors"] for row in rows)
    catalogue.boxes += (row for rows in roles["boxes"] for row in rows)


def _by_folder(path: Path) -> list[list[ArrayRow]]:
    folders: dict[Path, list[ArrayRow]] = {}
    root = Path(os.path.abspath(path)).name
    for file in list_files(path, SUFFIXES) if path.is_dir() else [path]:
        name = Path(root, file.relative_to(path)).with_suffix("").as_posix()
        folders.setdefault(file.parent, []).append(ArrayRow(name, str(file)))
    return list(folders.values())


def _role(rows: Sequence[ArrayRow]) -> str:
    votes: Counter[str] = Counter()
    for row in rows[:: max(len(rows) // PROBED_FILES, 1)]:
        with suppress(BrokenRowError):
            arrays = row.load()
            shape = arrays.features.shape
            if len(shape) == 2 and shape[1] == 4 and arrays.boxes is None:
                votes["boxes"] += 1
            else:
                votes["vectors" if len(shape) == 1 else "regions"] += 1
    return votes.most_common(1)[0][0] if votes else "regions"


def _boxes_beside(path: Path) -> list[list[ArrayRow]]:
    """Find the boxes that belong to a folder of features, such as cocobu_box for cocobu_att."""
    path = Path(os.path.abspath(path))
    beside = path.parent / re.sub("att$", "box", path.name)
    if beside == path or not beside.is_dir():
        return []
    found = [rows for rows in _by_folder(beside) if _role(rows) == "boxes"]
    if found:
        log.info(f"Boxes are taken from {beside}.")
    return found
