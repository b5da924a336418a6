"""Read shards from a folder on this machine."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from paracap.data_shards.format.manifest import Shard
from paracap.data_shards.load.storage import PIECE, Check, Tar

T = TypeVar("T")
U = TypeVar("U")


class LocalStorage:
    is_remote = False

    def __init__(self, folder: Path) -> None:
        self._folder, self.name = folder, str(folder)

    def size(self, file: str) -> int | None:
        return (self._folder / file).stat().st_size

    def parse(self, file: str, read: Callable[[Path], T]) -> T:
        return read(self._folder / file)

    def open(self, shard: Shard) -> Tar:
        return _LocalTar(self._folder / shard.file)

    def pieces(self, file: str, size: int) -> Iterator[bytes]:
        with (self._folder / file).open("rb") as stream:
            while piece := stream.read(PIECE):
                yield piece

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        return map(work, items)


class _LocalTar:
    _descriptor = -1

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def read(self, offset: int, size: int, is_intact: Check) -> memoryview | None:
        content = memoryview(os.pread(self._descriptor, size, offset))
        return content if is_intact(content) else None
