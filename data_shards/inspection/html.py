"""What self-contained pages share: pictures inside them, and users' text kept as text."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import write_text
from paracap.data_shards.format.manifest import preview_path
from paracap.data_shards.format.records import ImageId
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.readers.reading import printable


def small_jpeg(picture: Image.Image, side: int) -> str:
    """In base64. It shrinks `picture`."""
    stream = io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(stream, "jpeg", quality=85)
    return base64.b64encode(stream.getvalue()).decode()


def stored_preview(dataset: Dataset, image_id: ImageId) -> str:
    """In base64, or empty."""
    try:
        content = dataset.storage.parse(preview_path(Path(), image_id).as_posix(), Path.read_bytes)
    except (FileNotFoundError, UserError):
        return ""
    return base64.b64encode(content).decode()


def require_free(path: Path, command: str) -> None:
    """Only an earlier page of the same command is ever replaced."""
    if path.exists():
        with path.open("rb") as stream:
            if f'"generator" content="paracap {command}"'.encode() not in stream.read(1000):
                raise UserError(
                    f"{path} exists, and is no page of `{command}`. Choose another --html."
                )


def fill_page(template: Path, path: Path, values: Mapping[str, Any]) -> None:
    """Every value is escaped. Each template's policy forbids other scripts and requests besides."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    page = environment.from_string(template.read_text(encoding="utf-8")).render(values)
    write_text(path, "\n".join(map(printable, page.split("\n"))))
