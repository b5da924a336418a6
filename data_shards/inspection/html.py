"""Build self-contained HTML pages, with their pictures inside and users' text escaped."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined, Template
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import write_text
from paracap.data_shards.format.manifest import preview_path
from paracap.data_shards.format.records import ImageId
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.readers.reading import printable


def thumbnail_bytes(picture: Image.Image, side: int) -> bytes:
    """Shrink `picture` in place, and return it as a JPEG."""
    stream = io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(stream, "jpeg", quality=85)
    return stream.getvalue()


def small_jpeg(picture: Image.Image, side: int) -> str:
    """Do the same, and return the JPEG in base64."""
    return base64.b64encode(thumbnail_bytes(picture, side)).decode()


def stored_preview(dataset: Dataset, image_id: ImageId) -> str:
    """Return a shard folder's preview of an image in base64, or "" if it has none."""
    try:
        content = dataset.storage.parse(preview_path(Path(), image_id).as_posix(), Path.read_bytes)
    except (FileNotFoundError, UserError):
        return ""
    return base64.b64encode(content).decode()


def require_free(path: Path, command: str) -> None:
    """Refuse to replace any file but an earlier page of the same command."""
    if path.exists():
        with path.open("rb") as stream:
            if f'"generator" content="paracap {command}"'.encode() not in stream.read(1000):
                raise UserError(
                    f"{path} exists, and is no page of `{command}`. Choose another --html."
                )


def load_template(path: Path) -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(path.read_text(encoding="utf-8"))


def fill_page(template: Path, path: Path, values: Mapping[str, Any]) -> None:
    """Write a template with every value escaped. Its own policy forbids scripts and requests."""
    page = load_template(template).render(values)
    write_text(path, "\n".join(map(printable, page.split("\n"))))
