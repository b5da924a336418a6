"""Shards behind a URL, through fsspec. A rank fetches only its own samples, by byte range."""

import logging
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import fsspec

from data_shards.cache import Cache
from data_shards.errors import UserError
from data_shards.files import fingerprint
from data_shards.storage import ReadRange

log = logging.getLogger(__name__)

T = TypeVar("T")
U = TypeVar("U")

READS_AT_ONCE = 16
SILENT_SECONDS = 30
RETRY_SECONDS = 120
FIRST_RETRY_SECONDS = 5  # A server that has never answered is more likely a wrong address.
_TRIES_OF_DAMAGED_BYTES = 3


class RemoteStorage:
    is_remote = True

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
        self._is_http = parts.scheme in ("http", "https")
        self._query = f"?{parts.query}" if self._is_http and parts.query else ""
        try:
            self._system, root = fsspec.url_to_fs(url.removesuffix(self._query), **self._options())
        except (ImportError, ValueError) as error:
            raise UserError(
                f"Cannot read {self.name}: {error}. Install fsspec's package for that store "
                "(s3fs, gcsfs or adlfs), or check the URL."
            ) from None
        self._root = root.rstrip("/")
        self._cache = Cache.from_environment()
        self._pool = ThreadPoolExecutor(READS_AT_ONCE)
        self._has_answered = False
        self._serves_ranges: bool | None = None
        self._one_at_a_time = threading.Lock()

    def _options(self) -> dict[str, Any]:
        if not self._is_http:
            return {}
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)
        return {"client_kwargs": {"timeout": timeout, "trust_env": True}}

    def _address(self, file: str) -> str:
        return f"{self._root}/{quote(file) if self._is_http else file}{self._query}"

    def _insist(self, file: str, request: Callable[[str], T]) -> T:
        deadline = time.monotonic() + (RETRY_SECONDS if self._has_answered else FIRST_RETRY_SECONDS)
        pause = 0.02
        while True:
            try:
                answer = request(self._address(file))
            except Exception as error:  # Each store's client has errors of its own.
                # Of HTTP, fsspec reports any failure to learn a size as a missing file.
                cause = error.__cause__ if self._is_http and error.__cause__ else error
                if isinstance(cause, FileNotFoundError):
                    raise FileNotFoundError(2, "No such file", f"{self.name}/{file}") from None
                status = getattr(cause, "status", None)
                refused = isinstance(cause, PermissionError) or status in (400, 401, 403, 416)
                if refused or time.monotonic() + pause > deadline:
                    # The error's own text may hold the URL's secrets.
                    reason = f"status {status}" if status else type(cause).__name__
                    raise UserError(
                        f"Cannot fetch {self.name}/{file} ({reason}). Check the server and your "
                        "credentials, and run the same command again."
                    ) from None
                time.sleep(pause)
                pause = min(2 * pause, 10)
            else:
                self._has_answered = True
                return answer

    def size(self, file: str) -> int | None:
        return self._insist(file, self._system.size)

    def parse(self, file: str, read: Callable[[Path], T], version: str | None = None) -> T:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, Path(file).name)
            try:
                path.write_bytes(self._small_file(file, version))
            except FileNotFoundError:
                log.debug(f"{file} is missing, which `read` reports in its own words.")
            try:
                return read(path)
            except UserError as error:
                raise UserError(str(error).replace(folder, self.name)) from None

    def _small_file(self, file: str, version: str | None) -> bytes:
        key = fingerprint([file, version])
        cached = self._cache.read(key) if version else b""
        if cached[4:] and cached[:4] == zlib.crc32(cached[4:]).to_bytes(4):
            return cached[4:]
        content: bytes = self._insist(file, self._system.cat_file)
        if version:
            self._cache.write(key, 0, zlib.crc32(content).to_bytes(4) + content)
        return content

    def ranges(self, file: str, size: int, version: str) -> ReadRange:
        return partial(self._read, file, size, fingerprint(version))

    def _read(
        self,
        file: str,
        file_size: int,
        key: str,
        offset: int,
        size: int,
        is_whole: Callable[[memoryview], bool],
    ) -> memoryview | None:
        # A server that ignores ranges would send the whole tar to every thread.
        with nullcontext() if self._serves_ranges else self._one_at_a_time:
            if is_whole(cached := memoryview(self._cache.read(key, offset, size))):
                return cached
            request = partial(self._system.cat_file, start=offset, end=offset + size)
            for _ in range(_TRIES_OF_DAMAGED_BYTES):
                fetched = self._insist(file, request)
                start = 0 if len(fetched) == file_size else offset
                if is_whole(content := memoryview(fetched)[offset - start :][:size]):
                    self._note_ranges(start == offset)
                    self._cache.write(key, start, fetched)
                    return content
        return None

    def _note_ranges(self, served: bool) -> None:
        if self._serves_ranges is None and not served:
            log.warning(
                f"{self.name} does not serve byte ranges, so whole tars are fetched. "
                "See that PARACAP_CACHE_GB holds 32 of them, or use a server that does."
            )
        self._serves_ranges = served

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        remaining = iter(items)
        while some := list(islice(remaining, 8 * READS_AT_ONCE)):
            yield from self._pool.map(work, some)
