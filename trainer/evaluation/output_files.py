"""Output files that a user names. Only a file that Paracap itself wrote is ever replaced."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import file_sha256, write_json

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
    if has_content(path) and PICTURE_MARK.encode() not in path.read_bytes():
        raise UserError(
            f"{path} exists, and is not a picture that Paracap drew. Choose another {flag}, or "
            "delete it."
        )


def check_results_path(path: Path) -> None:
    """Check that results can be saved at `path` without the loss of a user's file."""
    require_writable(path, "--out")
    if has_content(path) and _record_of(path) is None:
        raise UserError(
            f"{path} exists, and is not a results file as `evaluate --out` left it. Choose "
            "another --out, or delete it."
        )


def mark_results(path: Path, trained: Collection[str]) -> None:
    """Note the checksum of a results file beside it, so that the next command may replace it.

    COCO's format has no room for a mark, and people's own or corrected captions look the same.
    `trained` are the ids of the split's images that were left out, since they trained the model.
    """
    write_json(_record_path(path), {"sha256": file_sha256(path), "trained": sorted(trained)})


def trained_images_of(results: Path) -> list[str]:
    """Return the ids that `evaluate --out` left out of a results file."""
    return (_record_of(results) or {}).get("trained", [])


def _record_path(results: Path) -> Path:
    return results.with_name(f".{results.name}.paracap")


def _record_of(results: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(_record_path(results).read_bytes())
        if record["sha256"] == file_sha256(results):
            return record
    return None


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
