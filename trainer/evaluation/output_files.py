"""Output files that a user names. Only a file that Paracap itself wrote is ever replaced."""

import os
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import file_sha256, write_text

PICTURE_MARK = "Drawn by Paracap"  # It is in each picture's metadata.
_PICTURE_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".pdf": "pdf"}


def require_writable(path: Path, flag: str) -> None:
    """Check that a file can be written at `path`, before any time is spent on its content."""
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file. Give {flag} the name of a file.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"Nothing can be written into {folder}. Name another file with {flag}.")


def picture_format(path: Path, flag: str = "--out") -> str:
    if (kind := _PICTURE_FORMATS.get(path.suffix.lower())) is None:
        raise UserError(f"{path} must end in .png, .jpg or .pdf. Choose another {flag}.")
    return kind


def check_picture_path(path: Path, flag: str) -> None:
    """Check that a picture can be saved at `path` without the loss of a user's file."""
    picture_format(path, flag)
    require_writable(path, flag)
    if _has_content(path) and PICTURE_MARK.encode() not in path.read_bytes():
        raise UserError(
            f"{path} exists, and is not a picture that Paracap drew. Choose another {flag}, or "
            "delete it."
        )


def check_results_path(path: Path) -> None:
    """Check that results can be saved at `path` without the loss of a user's file."""
    require_writable(path, "--out")
    record = _checksum_file(path)
    if _has_content(path) and not (record.is_file() and record.read_text() == file_sha256(path)):
        raise UserError(
            f"{path} exists, and is not a results file as `evaluate --out` left it. Choose "
            "another --out, or delete it."
        )


def mark_results(path: Path) -> None:
    """Note the checksum of a results file beside it, so that the next command may replace it.

    COCO's format has no room for a mark, and people's own or corrected captions look the same.
    """
    write_text(_checksum_file(path), file_sha256(path))


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.paracap")


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
