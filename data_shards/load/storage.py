"""Where a data set's files lie: in a local folder, or behind a URL."""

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
        """None if the bytes fail the check. Any thread may call it."""


class Storage(Protocol):
    name: str  # For messages and records, without a URL's secrets.
    is_remote: bool

    def size(self, file: str) -> int | None:
        """None if it cannot be told. Raises FileNotFoundError."""

    def parse(self, file: str, read: Callable[[Path], T]) -> T:
        """What `read` makes of a small file, which may be missing."""

    def open(self, shard: Shard) -> Tar:
        """If the tar is missing, this or a read raises FileNotFoundError."""

    def pieces(self, file: str, size: int) -> Iterator[bytes]:
        """The whole file as it is stored now, never from a cache."""

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """`map`, with as many reads at once as pay."""


def parse_place(text: str) -> Place:
    """pathlib would drop one of a URL's two slashes."""
    if text.startswith("file:///"):
        return Path(unquote(text.removeprefix("file://")))
    return text if "://" in text else Path(text)
