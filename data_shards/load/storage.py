"""The protocol of the place that holds a data set's files: a local folder, or a URL."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import unquote

from paracap.data_shards.format.manifest import Shard

T = TypeVar("T")
U = TypeVar("U")

PIECE = 1 << 23
Place = Path | str  # A folder, or a URL.
Check = Callable[[memoryview], bool]


class Tar(Protocol):
    def read(self, offset: int, size: int, is_intact: Check) -> memoryview | None:
        """Return a range of bytes, or None if they fail the check. It is thread-safe."""


class Storage(Protocol):
    name: str  # For messages and records, without a URL's secrets.
    is_remote: bool

    def size(self, file: str) -> int | None:
        """Return a file's size, or None if it is unknown.

        A missing one raises FileNotFoundError.
        """

    def parse(self, file: str, read: Callable[[Path], T]) -> T:
        """Call `read` on a local path of a small file. The file may be missing."""

    def open(self, shard: Shard) -> Tar:
        """Open a shard's tar. If it is missing, this or a read raises FileNotFoundError."""

    def pieces(self, file: str, size: int) -> Iterator[bytes]:
        """Yield the whole file in pieces as it is stored now, never from a cache."""

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """Map `work` over `items` in order, with as many reads at once as suit this storage."""


def parse_place(text: str) -> Place:
    """Return a Path for a folder. A URL stays text, since pathlib would drop one of its slashes."""
    if text.startswith("file:///"):
        return Path(unquote(text.removeprefix("file://")))
    return text if "://" in text else Path(text)
