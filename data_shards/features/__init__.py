"""Read features that users already have, in a format found from the content, never unpickling."""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import COMPRESSED, list_files
from paracap.data_shards.features.arrays import SUFFIXES, scan_arrays
from paracap.data_shards.features.base import Catalogue
from paracap.data_shards.features.hdf5 import scan_hdf5
from paracap.data_shards.features.tsv import scan_tsv

FORMATS = ("tsv", "npz", "hdf5")
_HDF5_MARK = b"\x89HDF\r\n\x1a\n"
_LARGE_FILE = re.compile(r".*\.(tsv(\.\d+)?|h5|hdf5)", re.IGNORECASE)
_PICKLE = "a pickle, which Paracap never loads. Save each image's arrays as ID.npz"
_REFUSED = {
    **COMPRESSED,
    **{b"\x80" + bytes([protocol]): _PICKLE for protocol in (2, 3, 4, 5)},
}


def scan_features(paths: Sequence[Path], format_name: str | None = None) -> Catalogue:
    """List where each image's features are, in files and folders of any of the formats."""
    catalogue, arrays = Catalogue(), []
    found = (one for path in paths for one in _expand(path, format_name))
    for path in {os.path.realpath(one): one for one in found}.values():
        kind = "npz" if path.is_dir() else format_name or _recognise(path)
        if kind == "npz":
            arrays.append(path)
        else:
            (scan_hdf5 if kind == "hdf5" else scan_tsv)(path, catalogue)
    scan_arrays(arrays, catalogue)
    if not catalogue.features and catalogue.faults:
        raise UserError(f"No row of the features can be used. Mend them: {catalogue.faults[0]}.")
    if not catalogue.features:
        what = "boxes, and no features" if catalogue.boxes else "no features"
        raise UserError(
            f"{', '.join(map(str, paths))} holds {what}. Give --features a bottom-up TSV, a folder "
            "of npz or npy files, or HDF5."
        )
    return catalogue


def _expand(path: Path, format_name: str | None) -> Iterator[Path]:
    """List the files of a path: those in a folder, or x.tsv.0, x.tsv.1 and so on for x.tsv."""
    if path.is_dir():
        files = list_files(path)
        if format_name in (None, "npz") and any(file.suffix.lower() in SUFFIXES for file in files):
            yield path
        else:
            yield from _in_order([file for file in files if _LARGE_FILE.fullmatch(file.name)])
    elif path.is_file():
        yield path
    elif path.exists():
        raise UserError(f"{path} is no plain file, and its rows are read out of order. Save it.")
    else:
        beside = path.parent.iterdir() if path.parent.is_dir() else ()
        parts = [file for file in beside if file.stem == path.name and file.suffix[1:].isdecimal()]
        if not parts:
            raise UserError(f"{path} is missing. Check the path given to --features.")
        yield from _in_order(parts)


def _in_order(files: list[Path]) -> list[Path]:
    return sorted(files, key=lambda file: (file.parent, file.stem, len(file.name), file.name))


def _recognise(path: Path) -> str:
    with path.open("rb") as stream:
        head = stream.read(4096)
    if any(head.startswith(_HDF5_MARK, offset) for offset in (0, 512, 1024, 2048)):
        return "hdf5"
    if head.startswith(b"\x93NUMPY"):
        return "npz"
    what = next((kind for mark, kind in _REFUSED.items() if head.startswith(mark)), None)
    if head.startswith(b"PK\x03\x04"):
        what = _other_zip(path)
        if what is None:
            return "npz"
    elif head[257:262] == b"ustar":
        what = "a tar. Unpack it"
    if what:
        raise UserError(f"{path} is {what}.")
    return "tsv"


def _other_zip(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        return (
            None if path.suffix.lower() == ".npz" else "a zip file that is cut off. Fetch it again"
        )
    if any(name.endswith("data.pkl") for name in names):
        return _PICKLE
    plain = all(name.endswith(".npy") and "/" not in name for name in names)
    return None if plain else "a zip file. Unpack it"
