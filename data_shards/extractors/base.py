"""The protocol of an extractor, and the comparison of extractors by their identities."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Identity, Regions

PICTURES = "pictures"  # The kind and the name of the extractor whose shards hold the pictures.
VISION_LANGUAGE = "vision_language"  # The kind of a pretrained model's vision side.
PICTURE_KEYS = ("resolution", "tiles")  # In its identity, and in that of a vision side.
EXTRACTION_BATCH = 16
DEFAULT_REGIONS = (10, 100)
DAMAGED_RECORD = "The model's record of its extractor is damaged. Copy the model again."


class Extractor(Protocol):
    identity: Identity
    batch: int  # Pictures for each call of `extract`.

    def prepare(self, picture: Image.Image) -> Any:
        """Preprocess one RGB picture, such as by resizing it. Several threads call this at once."""

    def extract(self, prepared: Sequence[Any]) -> list[Regions]: ...


def as_half(features: NDArray[np.float32], name: str) -> NDArray[np.float16]:
    with np.errstate(over="ignore"):
        half = features.astype(np.float16)
    if not np.isfinite(half).all():
        raise UserError(f"{name} gives features that fp16 cannot hold. Choose another.")
    return half


def portable_identity(identity: Mapping[str, Any]) -> Identity:
    """Return a copy of an identity in which each absolute path is cut down to its last part.

    An exported model is shared, and a path can give away the name of a user or a project. If the
    extractor's own name was a path, the copy has `"local": true`, so that the folder's name is
    never taken for a model on the hub.
    """
    portable: Identity = _without_paths(identity)
    return portable | {"local": True} if _is_absolute_path(identity.get("name")) else portable


def _is_absolute_path(value: object) -> bool:
    return isinstance(value, str) and os.path.isabs(value)


def _without_paths(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_paths(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(inner) for inner in value]
    return os.path.basename(os.path.normpath(value)) if _is_absolute_path(value) else value


def describe(identity: Mapping[str, Any]) -> str:
    """Return the flags of `paracap shards` that choose this extractor."""
    if identity["kind"] == "given":
        boxes = "with" if identity.get("boxes", True) else "without"
        return f"--features of {identity['feature_size']} values, {boxes} boxes"
    flags = [f"--{key} {identity[key]}" for key in ("resolution", "grid") if key in identity]
    if "regions" in identity:
        flags.append("--regions " + "-".join(map(str, dict.fromkeys(identity["regions"]))))
    if identity.get("tiles"):
        flags.append("--tiles")
    if identity["kind"] == "detectron2":
        flags.append("--weights FILE")
    folder = "path/to/" if identity.get("local") else ""
    return " ".join([f"--extractor {folder}{identity['name']}", *flags])


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Return the keys in which two identities differ. With none, they give the same features.

    Weights are known by their hash, so a copy under another name or path is the same extractor.
    """
    first, second = portable_identity(first), portable_identity(second)
    same_weights = "weights" in first and first["weights"] == second.get("weights")
    ignored = {"local", "name"} if same_weights else {"local"}
    keys = sorted((first.keys() | second.keys()) - ignored)
    return [key for key in keys if first.get(key) != second.get(key)]


def stored_picture_size(extractor: Identity | None) -> tuple[int, bool] | None:
    """Return the resolution and the tiles of shards that hold pictures, and None for any others."""
    if extractor is None or extractor["kind"] != PICTURES:
        return None
    return extractor["resolution"], extractor["tiles"]


def require_same(model: Identity, data: Identity, data_place: object) -> None:
    """Refuse data that a model cannot read. Any vision-language model reads stored pictures."""
    if data["kind"] == PICTURES and model["kind"] == VISION_LANGUAGE:
        model = data | {key: model[key] for key in PICTURE_KEYS}
    if different := differences(model, data):
        raise UserError(
            f"{data_place} holds features from another extractor ({describe(data)}) than the "
            f"model was trained on; they differ in: {', '.join(different)}. "
            f"Make the shards with: {describe(model)}"
        )
