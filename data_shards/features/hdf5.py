"""Read HDF5 in the Meshed-Memory layout, which has ID_features and ID_boxes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.features.base import Arrays, BrokenRowError, Catalogue, require_numbers

_FEATURES, _BOXES = "_features", "_boxes"


class _File:
    """An HDF5 file that is opened once in each process, since opening it reads all names."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[type["_File"], tuple[Path]]:
        return _File, (self.path,)

    @cached_property
    def root(self) -> Any:
        import h5py

        return h5py.File(self.path, "r", locking=False)  # Cluster file systems often have no locks.

    def read(self, key: str) -> NDArray[Any] | None:
        import h5py

        if (link := self.root.get(key, getlink=True)) is None:
            return None
        array = self.root[key] if isinstance(link, h5py.HardLink) else None
        if not isinstance(array, h5py.Dataset) or array.external or array.is_virtual:
            raise BrokenRowError(f"{key} is not an array that this file itself holds")
        require_numbers(key, "S" if array.dtype.kind == "O" else array.dtype.kind, array.nbytes)
        return array[...]


@dataclass(frozen=True, slots=True)
class Hdf5Row:
    name: str
    file: _File

    @property
    def place(self) -> str:
        return f"{self.file.path}, {self.name}{_FEATURES}"

    def load(self) -> Arrays:
        try:
            features, boxes = (self.file.read(self.name + end) for end in (_FEATURES, _BOXES))
        except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
            raise BrokenRowError(f"it is damaged ({error})") from None
        if features is None:
            raise BrokenRowError("it is gone from the file")
        return Arrays(features, boxes)


def scan_hdf5(path: Path, catalogue: Catalogue) -> None:
    file = _File(path)
    try:
        keys = sorted(key for key in file.root if isinstance(key, str))
    except (OSError, RuntimeError) as error:
        raise UserError(f"{path} is cut off, or is not HDF5 ({error}). Fetch it again.") from None
    names = [key.removesuffix(_FEATURES) for key in keys if key.endswith(_FEATURES)]
    if not names:
        raise UserError(
            f"{path} has no arrays named ID{_FEATURES}, but {keys[:5] or 'nothing'}. Store each "
            f"image as ID{_FEATURES} and ID{_BOXES}."
        )
    catalogue.features += (Hdf5Row(name, file) for name in names)
