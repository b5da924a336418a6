"""Read zip and gzip files within a limit. No name in an archive ever becomes a file's name."""

import errno
import gzip
import logging
import os
import stat
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import IO

from paracap.data_shards.common.errors import UserError

log = logging.getLogger(__name__)

GZIP_MARK, ZIP_MARKS = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
# An archive may unpack to the larger of these: so many bytes, or so many times its own size.
ANY_ARCHIVE_BYTES, MOST_GROWTH = 100_000_000, 100
_PIECE = 1 << 20
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # Flags of a zip's member.


def check_unpacked_size(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(ANY_ARCHIVE_BYTES, MOST_GROWTH * packed):
        raise UserError(
            f"{path} unpacks to more than the limit, which is {ANY_ARCHIVE_BYTES // 10**6} MB or "
            f"{MOST_GROWTH} times its own size, whichever is more. If you trust it, unpack it "
            "yourself, and name what comes out."
        )


def gunzipped(stream: IO[bytes], path: Path, size: int) -> Iterator[bytes]:
    """Yield the content of a gzip file of `size` bytes in pieces."""
    unpacked = 0
    try:
        with gzip.open(stream) as content:
            while piece := content.read(_PIECE):
                check_unpacked_size(path, size, unpacked := unpacked + len(piece))
                yield piece
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is cut off or damaged ({error}). Fetch it again.") from None


class Zip:
    """The files of a zip by their paths. Several threads may read them at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._archive = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise UserError(f"{path} is cut off or damaged ({error}). Fetch it again.") from None
        entries = self._archive.infolist()
        check_unpacked_size(path, path.stat().st_size, sum(entry.file_size for entry in entries))
        self.members: dict[str, zipfile.ZipInfo] = {}
        skipped = []
        for entry in entries:
            if entry.filename.endswith(("/", "\\")):
                continue
            name = self._checked_name(entry)
            if stat.S_ISLNK(entry.external_attr >> 16):
                skipped.append(name)
                continue
            if name in self.members:  # As when it is unpacked, the later one replaces the earlier.
                skipped.append(name)
            self.members[name] = entry
        if skipped:
            log.warning(
                f"{path}: {len(skipped):,} member(s), such as {skipped[0]!r}, are links or are "
                "replaced by a later one of the same name. They are not used."
            )

    def _checked_name(self, entry: zipfile.ZipInfo) -> str:
        name = entry.filename
        if not (name.isascii() or entry.flag_bits & _UTF8_NAME):
            # macOS and Linux write UTF-8 without saying so.
            spelt = name.encode("cp437", "replace").decode(errors="replace")
            name = name if "\ufffd" in spelt else spelt
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if ".." in parts or not parts:
            fault = "leads outside the archive. Zip the folder again"
        elif entry.flag_bits & _ENCRYPTED:
            fault = "needs a password. Unpack the archive, and name its folder"
        elif entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            fault = "is not packed with Deflate. Unpack the archive, and name its folder"
        else:
            return "/".join(parts)
        raise UserError(f"{self._path}: the member {name!r} {fault}.")

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Open a member. Like a file that cannot be read, a damaged one raises OSError."""
        try:
            with self._archive.open(self.members[name]) as stream:
                yield stream
        except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError) as error:
            raise OSError(errno.EIO, f"damaged zip: {error}", f"{self._path}/{name}") from None


def open_zip(path: str, facts: os.stat_result) -> Zip | None:
    """Return a file as a zip if it is one. Its members are listed once, until the file changes."""
    return _open_zip(path, (facts.st_ino, facts.st_mtime_ns, facts.st_size, os.getpid()))


@lru_cache(256)
def _open_zip(path: str, version: object) -> Zip | None:
    with open(path, "rb") as stream:
        return Zip(Path(path)) if stream.read(4) in ZIP_MARKS else None


class Scratch:
    """A temporary file for content that can only be unpacked in order, but is read in any order.

    It has no name, so even a kill leaves nothing behind. Worker processes open it by `path`.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self.path = Path(f"/proc/{os.getpid()}/fd/{self._file.fileno()}")

    def append(self, pieces: Iterable[bytes]) -> int:
        """Write some bytes, and return their offset."""
        with self._lock:
            offset = self._file.tell()
            try:
                with open(self._file.fileno(), "wb", closefd=False) as stream:
                    stream.writelines(pieces)
            except OSError as error:
                raise UserError(
                    f"Cannot unpack into {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to "
                    "a folder with room for the pictures."
                ) from None
        return offset


@cache
def scratch() -> Scratch:
    return Scratch()
