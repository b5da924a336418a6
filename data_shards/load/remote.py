"""Read shards from a URL. A rank fetches only its own samples, by byte range, and caches them."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.format.manifest import Shard
from paracap.data_shards.load.cache import Cache
from paracap.data_shards.load.client import ABANDONED, Client, RefusedError
from paracap.data_shards.load.order import LANES
from paracap.data_shards.load.storage import PIECE, Check, Tar

log = logging.getLogger(__name__)

T = TypeVar("T")
U = TypeVar("U")

READS_AT_ONCE = 16
TRIES = 5  # For bytes that arrive without an error, but cut off or damaged.
SMALL_SAMPLE = 2**13  # Below this a request costs more than its bytes, so a block is fetched.
BLOCK = 2**20


class RemoteStorage:
    is_remote = True

    def __init__(self, url: str) -> None:
        self.client, self.cache = Client(url), Cache.from_environment()
        self.name = self.client.name
        self.serves_ranges: bool | None = None
        self.whole_tar_lock = threading.Lock()
        self._pool = ThreadPoolExecutor(READS_AT_ONCE)

    def size(self, file: str) -> int | None:
        return self.client.size(file)

    def parse(self, file: str, read: Callable[[Path], T]) -> T:
        with tempfile.TemporaryDirectory() as folder:
            try:
                return self._parse(file, read, Path(folder, Path(file).name))
            except UserError as error:
                raise UserError(str(error).replace(folder, self.name)) from None

    def _parse(self, file: str, read: Callable[[Path], T], copy: Path) -> T:
        for _ in range(TRIES):
            try:
                copy.write_bytes(self.client.fetch(file))
            except FileNotFoundError:
                break
            except RefusedError:
                # A store that forbids listing refuses what it lacks, and `read` may not need it.
                with suppress(UserError):
                    return read(copy)
                raise
            with suppress(UserError):
                return read(copy)
        return read(copy)

    def open(self, shard: Shard) -> Tar:
        return _RemoteTar(self, shard)

    def pieces(self, file: str, size: int) -> Iterator[bytes]:
        start = 0
        while start < size:  # A server may send less than was asked for, or the whole file.
            fetched = self.client.fetch(file, start, min(start + PIECE, size))
            if not (piece := fetched[start:] if len(fetched) == size else fetched):
                return
            yield piece
            start += len(piece)

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        remaining, abandoned = iter(items), threading.Event()

        def work_while_wanted(item: T) -> U:
            ABANDONED.set(abandoned)
            return work(item)

        try:
            while some := list(islice(remaining, 8 * READS_AT_ONCE)):
                yield from self._pool.map(work_while_wanted, some)
        finally:
            abandoned.set()


class _RemoteTar:
    def __init__(self, storage: RemoteStorage, shard: Shard) -> None:
        self._storage, self._shard, self._cache = storage, shard, storage.cache
        self._key = fingerprint([storage.name, shard.sha256])
        self._block_lock = threading.Lock()

    def read(self, offset: int, size: int, is_intact: Check) -> memoryview | None:
        def cached() -> memoryview | None:
            content = memoryview(self._cache.read(self._key, offset, size))
            return content if is_intact(content) else None

        start, end, lock = offset, offset + size, None
        if self._shard.bytes < SMALL_SAMPLE * self._shard.images and self._cache.holds(64 * BLOCK):
            start, end = start - start % BLOCK, min(end + -end % BLOCK, self._shard.bytes)
            lock = self._block_lock
        if not self._storage.serves_ranges:
            lock = self._storage.whole_tar_lock
        if content := cached():
            return content
        # Where one answer holds several threads' samples, the first fetches for all.
        with lock or nullcontext():
            if lock and (content := cached()):
                return content
            for _ in range(TRIES):
                first, fetched = self._fetch(start, end)
                if is_intact(
                    content := memoryview(fetched[offset - first : offset - first + size])
                ):
                    self._cache.write(self._key, first, fetched)
                    return content
        return None

    def _fetch(self, start: int, end: int) -> tuple[int, bytes]:
        """Request a range of the tar.

        Return the offset at which the answer begins, and the answer.
        """
        storage, whole = self._storage, self._shard.bytes
        fetched = storage.client.fetch(self._shard.file, start, end)
        if len(fetched) == end - start < whole:
            storage.serves_ranges = True
        if not end - start < len(fetched) == whole:
            return start, fetched
        fault = f"{storage.name} does not serve byte ranges, so whole tars are fetched"
        fix = (
            f"Use a server that does, or give the cache room for {2 * LANES} tars "
            f"({2 * LANES * whole / 1e9:.2g} GB) with PARACAP_CACHE and PARACAP_CACHE_GB."
        )
        if not self._cache.holds(whole):
            raise UserError(f"{fault}, and {self._cache.folder} cannot hold one. {fix}")
        if storage.serves_ranges is not False and not self._cache.holds(2 * LANES * whole):
            log.warning(f"{fault}, and some again and again. {fix}")
        storage.serves_ranges = False
        return 0, fetched
