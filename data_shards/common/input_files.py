"""List and open the files that users give. A zip counts as a folder, as in photos.zip/a.jpg."""

import errno
import io
import logging
import os
import stat
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

from paracap.data_shards.common.archives import GZIP_MARK, Zip, gunzipped, open_zip
from paracap.data_shards.common.errors import describe_error

log = logging.getLogger(__name__)

# By a file's first bytes.
COMPRESSED = {
    GZIP_MARK: "compressed. Unpack it with gunzip",
    b"\xfd7zXZ": "compressed. Unpack it with unxz",
    b"\x28\xb5\x2f\xfd": "compressed. Unpack it with unzstd",
}
_WORKBOOK_MEMBERS = ("xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml")
_FILES_NAMED = 10


def list_files(folder: Path, suffixes: Container[str] | None = None) -> list[Path]:
    """Return all files below `folder`, without hidden files and macOS's resource forks."""
    return [p for p in each_file(folder) if suffixes is None or p.suffix.lower() in suffixes]


def each_file(folder: Path) -> Iterable[Path]:
    """Yield the same files, and hold no more than one folder's names at a time."""
    zipped = _zip_around(folder)
    return _zipped_files(folder, *zipped) if zipped else _files_on_disk(folder)


def _is_hidden(name: str) -> bool:
    return name == "__MACOSX" or name[0] == "."


def _files_on_disk(folder: Path) -> Iterator[Path]:
    visited = set()

    def warn(error: OSError) -> None:
        log.warning(f"Not searched: {describe_error(error)}")

    for parent, folders, names in os.walk(folder, onerror=warn, followlinks=True):
        if os.path.realpath(parent) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        yield from (Path(parent, name) for name in sorted(names) if not _is_hidden(name))


def _zipped_files(folder: Path, archive: Zip, inner: str) -> list[Path]:
    """List a folder in a zip, in the order that it would have on disk."""
    start = f"{inner}/" if inner else ""
    names = [name.removeprefix(start) for name in archive.members if name.startswith(start)]
    names.sort(key=lambda name: (name.split("/")[:-1], name))
    return [folder / name for name in names if not any(map(_is_hidden, name.split("/")))]


def _zip_around(path: Path) -> tuple[Zip, str] | None:
    """Return the zip that a path is or leads into, and the rest of the path."""
    whole = outer = os.path.abspath(path)
    while not os.access(outer, os.F_OK):
        outer = os.path.dirname(outer)
    facts = os.stat(outer)
    archive = open_zip(outer, facts) if stat.S_ISREG(facts.st_mode) else None
    return (archive, whole[len(outer) + 1 :]) if archive else None


def _member(path: Path) -> tuple[Zip, str] | None:
    found = None if os.access(path, os.F_OK) else _zip_around(path)
    return found if found and found[1] in found[0].members else None


def is_folder(path: Path) -> bool:
    if (found := _zip_around(path)) is None:
        return os.path.isdir(path)
    archive, inner = found
    if inner:
        return any(name.startswith(f"{inner}/") for name in archive.members)
    return not any(name in archive.members for name in _WORKBOOK_MEMBERS)


def is_file(path: Path) -> bool:
    return os.path.isfile(path) or _member(path) is not None


def file_size(path: Path) -> int:
    member = _member(path)
    return member[0].members[member[1]].file_size if member else _on_disk(path).stat().st_size


def open_file(path: Path) -> AbstractContextManager[IO[bytes]]:
    member = _member(path)
    return member[0].open(member[1]) if member else _on_disk(path).open("rb")


def _on_disk(path: Path) -> Path:
    """Report a name that a zip lacks as missing. The system would call the zip "no directory"."""
    if not os.path.exists(path) and _zip_around(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return path


def read_file(path: Path) -> bytes:
    """Return a file's content, unpacked if it is compressed with gzip."""
    # A member is read only as far as its stated size, which was checked against the limit.
    size = file_size(path) if _member(path) else -1
    with open_file(path) as stream:
        content = stream.read(size)
    if content.startswith(GZIP_MARK):
        return b"".join(gunzipped(io.BytesIO(content), path, len(content)))
    return content


def first_bytes(path: Path, count: int = 512) -> bytes:
    """Return the start of what `read_file` would, or nothing for a folder or a pipe."""
    if not is_file(path):
        return b""
    with open_file(path) as stream:
        head = stream.read(count)
        if not head.startswith(GZIP_MARK):
            return head
        stream.seek(0)
        return next(gunzipped(stream, path, file_size(path)), b"")[:count]


def warn_of_unused(place: object, files: Sequence[object], why: str) -> None:
    """Count and name the files of a folder or an archive that are not used."""
    if files:
        more = f" and {len(files) - _FILES_NAMED:,} more" if len(files) > _FILES_NAMED else ""
        names = ", ".join(repr(str(file)) for file in files[:_FILES_NAMED])
        log.warning(f"{len(files):,} file(s) in {place} are not used, since {why}: {names}{more}.")
