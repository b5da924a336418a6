"""Where a data set's files lie: in a local folder, or behind a URL."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")

Place = Path | str  # A folder, or a URL.
# An offset, a size, and a test of the bytes there, to those bytes. None if they fail the test.
ReadRange = Callable[[int, int, Callable[[memoryview], bool]], memoryview | None]


class Storage(Protocol):
    name: str  # For messages and records, without a URL's secrets.
    is_remote: bool

    def size(self, file: str) -> int | None:
        """None if it cannot be told. Raises FileNotFoundError."""

    def parse(self, file: str, read: Callable[[Path], T], version: str | None = None) -> T:
        """What `read` makes of a small file. One with a `version` never changes."""

    def ranges(self, file: str, size: int, version: str) -> ReadRange: ...

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """`map`, with as many reads at once as pay."""


def parse_place(text: str) -> Place:
    """pathlib would drop one of a URL's two slashes."""
    return text if "://" in text else Path(text)


def open_storage(place: Place) -> Storage:
    if isinstance(place, Path) or "://" not in place:
        return LocalStorage(Path(place))
    from data_shards.remote import RemoteStorage

    return RemoteStorage(place)


class LocalStorage:
    is_remote = False

    def __init__(self, folder: Path) -> None:
        self._folder, self.name = folder, str(folder)

    def size(self, file: str) -> int | None:
        return (self._folder / file).stat().st_size

    def parse(self, file: str, read: Callable[[Path], T], version: str | None = None) -> T:
        return read(self._folder / file)

    def ranges(self, file: str, size: int, version: str) -> ReadRange:
        return _OpenFile(self._folder / file).read

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        return map(work, items)


class _OpenFile:
    def __init__(self, path: Path) -> None:
        self._descriptor = -1
        self._descriptor = os.open(path, os.O_RDONLY)

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def read(
        self, offset: int, size: int, is_whole: Callable[[memoryview], bool]
    ) -> memoryview | None:
        content = memoryview(os.pread(self._descriptor, size, offset))
        return content if is_whole(content) else None
