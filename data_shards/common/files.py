"""Write files atomically, so that a kill never leaves half of one, and read versioned JSON."""

import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError

PARTIAL = ".partial"
# Libraries in Rust, and `shutil.copytree`, give the system's error only as text.
_ERROR_NUMBER = re.compile(r"(?:\(os error|\[Errno) (\d+)")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file into the error of a failed write, which unlike a failed open has none."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                error.filename = error.filename or str(path)
        elif found := _ERROR_NUMBER.search(str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from None
        raise


def copy_folder(source: Path, target: Path) -> None:
    with naming(target):
        shutil.copytree(source, target)


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, writer: str = "") -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` only if the block succeeds.

    Processes that may write one path at once each give their own `writer`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(path.name + writer + PARTIAL)
    try:
        with naming(path):
            yield temporary
        sync(temporary)
        temporary.replace(path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def usual_permissions(path: Path) -> Iterator[None]:
    """Give a file the permissions of any new one. safetensors lets only its owner read it."""
    path.touch()
    mode = path.stat().st_mode
    yield
    path.chmod(mode)


def write_bytes(path: Path, content: bytes, writer: str = "") -> None:
    with replacing(path, writer) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str, writer: str = "") -> None:
    # A path that is no UTF-8 holds lone surrogates.
    write_bytes(path, text.encode(errors="backslashreplace"), writer)


def write_json(path: Path, document: Any, indent: int | None = 2, writer: str = "") -> None:
    write_text(path, json.dumps(document, indent=indent, ensure_ascii=False) + "\n", writer)


def check_version(found: object, known: int, source: object) -> None:
    if not isinstance(found, int) or found < 1:
        raise UserError(f"{source}: 'version' must be a whole number from 1 to {known}.")
    if found > known:
        raise UserError(
            f"{source} has format version {found}, and this Paracap reads up to version {known}. "
            "Upgrade Paracap."
        )


def read_versioned(path: Path, kind: str, version: int, fix: str) -> dict[str, Any]:
    """Read one of our own JSON files. `fix` says what to do if it is missing or damaged."""
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} is missing. {fix}") from None
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). {fix}") from None
    if not isinstance(document, dict) or document.get("format") != kind:
        raise UserError(f"{path} is not a {kind} file. {fix}")
    check_version(document.get("version"), version, path)
    return document


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(document: Any) -> str:
    """Return a short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]
