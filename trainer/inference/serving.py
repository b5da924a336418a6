"""An exported model as mlflow's Python function: photos in, captions out."""

import base64
import binascii
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from threading import Lock
from typing import Any

from PIL import Image

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.format.pictures import decode_picture
from paracap.trainer.artifacts.mlflow_model import PARAMS
from paracap.trainer.inference.captioner import Captioner, Photo

_KINDS: dict[str, tuple[str, Any]] = {
    "long": ("a whole number", int),
    "double": ("a number", int | float),
    "string": ("text", str),
}
_LONGEST_NAME_SHOWN = 30


@dataclass(frozen=True)
class Limits:
    """The most that one request may ask for. The model's own defaults are always allowed."""

    max_beam: int | None = None
    max_length: int | None = None
    max_photos: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and (type(value) is not int or value < 1):
                raise UserError(f"{name} is {value!r}. It must be a whole number above 0.")


class ServedCaptioner:
    """Its messages never quote a photo, since they go back to the client."""

    def __init__(self, captioner: Captioner, limits: Limits) -> None:
        self._captioner, self._limits = captioner, limits
        self._lock = Lock()  # Requests take turns, so their decoded photos never add up.
        # This loads the extractor, so that a server which cannot caption fails at its start.
        captioner.caption(Image.new("RGB", (64, 64), "grey"), beam=1, max_length=1)

    def predict(self, photos: Any, params: Mapping[str, Any] | None = None) -> list[str]:
        listed, params = _listed(photos), self._chosen(params or {})
        self.check(len(listed), params)
        with self._lock:
            opened = (_photo(item, number) for number, item in enumerate(listed))
            return self._captioner.caption(opened, **params)

    def _chosen(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """mlflow passes every default on, and a given length would not grow for the controls."""
        usual = "max_length", self._captioner.defaults.max_length
        return {name: value for name, value in params.items() if (name, value) != usual}

    def check(self, photos: int, params: Mapping[str, Any]) -> None:
        """Refuse a request for so many photos if it is faulty or past a limit."""
        limits, defaults = self._limits, self._captioner.defaults
        if limits.max_photos and photos > limits.max_photos:
            raise UserError(
                f"The request has {photos:,} photos, and this server's limit is "
                f"{limits.max_photos:,}. Send them in several requests."
            )
        for name, value in params.items():
            if name not in PARAMS:
                shown = name[:_LONGEST_NAME_SHOWN]
                raise UserError(f"Unknown parameter '{shown}'. {suggest(shown, PARAMS)}")
            kind, types = _KINDS[PARAMS[name]]
            values = value if name == "ban" and isinstance(value, list) else [value]
            if any(isinstance(one, bool) or not isinstance(one, types) for one in values):
                raise UserError(f"The parameter {name} must be {kind}.")
            most = {"beam": limits.max_beam, "max_length": limits.max_length}.get(name)
            if most and value > max(most, getattr(defaults, name)):
                raise UserError(f"{name} is {value}, and this server's limit is {most:,}.")
        needed = defaults.changed(**self._chosen(params)).max_length
        if limits.max_length and needed > max(limits.max_length, defaults.max_length):
            raise UserError(
                f"prefix and min_length may need {needed:,} tokens, and this server's limit is "
                f"{limits.max_length:,}. Shorten them, or give a max_length."
            )


def _listed(photos: Any) -> list[Any]:
    if isinstance(photos, str | bytes | os.PathLike | Image.Image):
        return [photos]
    if hasattr(photos, "columns") or isinstance(photos, Mapping):
        return _listed(photos[photo_column(list(photos.keys()))])
    return list(photos)


def photo_column(columns: list[Any]) -> Any:
    if len(columns) != 1 and "photo" not in columns:
        raise UserError("Give the photos as a list, or in a column named 'photo'.")
    return "photo" if "photo" in columns else columns[0]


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
    options = dict(config or {})
    limits = Limits(**{field.name: options.pop(field.name, None) for field in fields(Limits)})
    return ServedCaptioner(Captioner.load(folder, **options), limits)
