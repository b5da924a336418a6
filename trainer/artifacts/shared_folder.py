"""What is particular to the papers' model in a model folder."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import portable_identity
from paracap.data_shards.format.records import Identity
from paracap.trainer.artifacts.locations import read_run, run_of
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.artifacts.weights import write_weights
from paracap.trainer.models.protocols import ModelSpec
from paracap.trainer.models.shared.bridge import BridgeSpec
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.models.shared.settings import ModelSettings
from paracap.trainer.text import load_tokenizer


def read_spec(folder: Path, config: dict[str, Any]) -> JointSpec:
    tokenizer, sizes = load_tokenizer(folder), dict(config["architecture"])
    if sizes.pop("vocabulary_size") != len(tokenizer):
        raise UserError(f"{folder} holds another model's tokenizer. Copy the whole folder again.")
    feature_size, bridge = sizes.pop("feature_size"), sizes.pop("bridge", None)
    return JointSpec(
        ModelSettings(**sizes), tokenizer, feature_size, bridge and BridgeSpec(**bridge)
    )


def read_extractor(folder: Path, config: dict[str, Any]) -> Identity:
    """Return the model's extractor. An export holds no local path, but its run may know it."""
    exported = config["extractor"]
    local = read_run(run).get("extractor") if (run := run_of(folder)) else None
    return local if local and portable_identity(local) == exported else exported


def spec_for_photos(info: ModelInfo) -> ModelSpec:
    return info.spec


def export_weights(
    info: ModelInfo, weights: Mapping[str, Tensor], parts: Collection[str], folder: Path
) -> dict[str, Any]:
    """Write the weights of some parts, and return what the config must say of them."""
    with torch.device("meta"):
        names = info.spec.build().weights_of(parts)
    write_weights(folder, ((name, weights[name]) for name in names))
    return {"parts": sorted(parts)}
