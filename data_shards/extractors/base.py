"""What an extractor is, and how two of them are told apart."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Identity, Regions

EXTRACTION_BATCH = 16
DEFAULT_REGIONS = (10, 100)
DAMAGED_RECORD = "The model's record of its extractor is damaged. Copy the model again."


class Extractor(Protocol):
    identity: Identity
    batch: int  # Pictures for each call of `extract`.

    def prepare(self, picture: Image.Image) -> Any:
        """The work on one RGB picture that needs no batch, such as resizing. Thread-safe."""

    def extract(self, prepared: Sequence[Any]) -> list[Regions]: ...


def as_half(features: NDArray[np.float32], name: str) -> NDArray[np.float16]:
    with np.errstate(over="ignore"):
        half = features.astype(np.float16)
    if not np.isfinite(half).all():
        raise UserError(f"{name} gives features that fp16 cannot hold. Choose another.")
    return half


def describe(identity: Mapping[str, Any]) -> str:
    """The flags of `paracap shards` that choose this extractor."""
    if identity["kind"] == "given":
        boxes = "with" if identity.get("boxes", True) else "without"
        return f"--features of {identity['feature_size']} values, {boxes} boxes"
    flags = [f"--{key} {identity[key]}" for key in ("resolution", "grid") if key in identity]
    if "regions" in identity:
        flags.append("--regions " + "-".join(map(str, dict.fromkeys(identity["regions"]))))
    if identity["kind"] == "detectron2":
        flags.append("--weights FILE")
    return " ".join([f"--extractor {identity['name']}", *flags])


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    # Weights are known by their hash, so a local copy of a hub model is the same extractor.
    same_weights = "weights" in first and first["weights"] == second.get("weights")
    keys = sorted((first.keys() | second.keys()) - ({"name"} if same_weights else set()))
    return [key for key in keys if first.get(key) != second.get(key)]


def require_same(model: Identity, data: Identity, data_place: object) -> None:
    if different := differences(model, data):
        raise UserError(
            f"{data_place} holds features from another extractor ({describe(data)}) than the "
            f"model was trained on; they differ in: {', '.join(different)}. "
            f"Make the shards with: {describe(model)}"
        )
