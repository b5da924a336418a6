"""An exported model as mlflow's Python function: photos in, captions out."""

import base64
import binascii
import os
from collections.abc import Mapping
from typing import Any

from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.pictures import decode_picture
from paracap.trainer.inference.captioner import Captioner, Photo


class ServedCaptioner:
    def __init__(self, captioner: Captioner) -> None:
        self._captioner = captioner

    def predict(self, photos: Any, params: Mapping[str, Any] | None = None) -> list[str]:
        if isinstance(photos, str | bytes | os.PathLike | Image.Image):
            photos = [photos]
        elif hasattr(photos, "columns") or isinstance(photos, Mapping):
            if len(columns := list(photos.keys())) != 1 and "photo" not in columns:
                raise UserError("Give the photos as a list, or in a column named 'photo'.")
            return self.predict(photos["photo" if "photo" in columns else columns[0]], params)
        opened = (_photo(item, number) for number, item in enumerate(photos))
        return self._captioner.caption(opened, **(params or {}))


def _photo(item: Any, number: int) -> Photo:
    """Text is never a path here, or a server's clients could have its own files read."""
    if isinstance(item, os.PathLike | Image.Image):
        return item
    try:
        content = (
            item
            if isinstance(item, bytes)
            else base64.b64decode("".join(item.split()), validate=True)
        )
    except (binascii.Error, ValueError, AttributeError):
        raise UserError(
            f"Photo {number} is not a picture file's bytes, their base64, a pathlib.Path or a PIL "
            "image. Give one of those."
        ) from None
    return decode_picture(content, f"photo {number}")


def load_for_mlflow(folder: str, config: Mapping[str, Any] | None = None) -> ServedCaptioner:
    return ServedCaptioner(Captioner.load(folder, **(config or {})))
