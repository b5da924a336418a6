"""What is particular to a pretrained model in a model folder.

A stage's folder holds only the weights that train, and names their base model. An export is a whole
model in transformers' format, and so its own base.
"""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import PICTURES, stored_picture_size
from paracap.data_shards.extractors.vision_language.base_weights import BaseWeights, give_values
from paracap.data_shards.extractors.vision_language.checkpoint import CONFIG, Checkpoint
from paracap.data_shards.extractors.vision_language.picture_size import set_picture_size
from paracap.data_shards.extractors.vision_language.tower import VisionTower
from paracap.data_shards.format.records import Identity
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.artifacts.weights import write_weights
from paracap.trainer.models.pretrained.chat import ChatTokenizer
from paracap.trainer.models.pretrained.model import PretrainedSpec
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.pretrained.trained import add_adapters

ADAPTER = "adapter"  # A subfolder, since transformers would apply one at the top a second time.


def _base_of(folder: Path, config: dict[str, Any]) -> Checkpoint:
    if not (record := config["architecture"].get("base")):
        return Checkpoint.find(str(folder.resolve()))
    base = Checkpoint.find(record["name"], record["revision"])
    if base.weights_hash() != record["weights"]:
        raise UserError(
            f"{folder} was trained from {record['name']}, whose weights have changed since. Put "
            "the original model back."
        )
    return base


def read_spec(folder: Path, config: dict[str, Any]) -> PretrainedSpec:
    base, settings = _base_of(folder, config), dict(config["architecture"])
    settings.pop("base", None)
    origin = settings.pop("origin", None) or {"name": base.public_name, "licence": base.licence}
    size = stored_picture_size(config["extractor"])
    return PretrainedSpec(base, ChatTokenizer(base), PretrainedSettings(**settings), origin, size)


def spec_for_photos(info: ModelInfo) -> PretrainedSpec:
    """Return the spec with its vision side, even if it was trained on stored vectors."""
    assert isinstance(info.spec, PretrainedSpec)
    return replace(info.spec, picture_size=(info.extractor["resolution"], info.extractor["tiles"]))


def read_extractor(folder: Path, config: dict[str, Any]) -> Identity:
    """Return the model's own vision side, with the picture size that it was trained on."""
    base = _base_of(folder, config)
    if config["extractor"] is None:
        return VisionTower(base, None, False, "cpu").identity
    if config["extractor"]["kind"] == PICTURES:
        return dict(config["extractor"])
    return {key: value for key, value in config["extractor"].items() if key != "local"} | {
        "name": base.name
    }


@torch.no_grad()
def export_weights(
    info: ModelInfo, weights: Mapping[str, Tensor], parts: Collection[str], folder: Path
) -> dict[str, Any]:
    """Write the whole model and its processor, and return what the config must say of them."""
    spec = info.spec
    assert isinstance(spec, PretrainedSpec)
    network = spec.base.skeleton()
    stored = BaseWeights(spec.base, network)
    is_adapted = spec.settings.train == "lora" and bool(weights)
    adapted = add_adapters(network, spec.base.family, spec.settings) if is_adapted else None
    trained = {id(network.get_parameter(name.removeprefix("network."))): name for name in weights}
    for weight in network.parameters():
        if weight not in stored:  # An adapter's.
            give_values(weight, weights[trained[id(weight)]])
    layers = (module for module in network.modules() if hasattr(module, "lora_A"))
    merged = {id(layer.base_layer.weight): layer for layer in layers}

    def final(name: str) -> Tensor:
        """Return a changed weight in fp32, and any other as the base model stores it."""
        if (key := id(stored.weights[name])) in trained:
            return weights[trained[key]]
        if key in merged:
            return stored.read(name).float() + merged[key].get_delta_weight("default")
        return stored.read(name)

    write_weights(folder, ((name, final(name)) for name in stored.weights))
    # Without the vision side that trained with them, the adapters would be another model.
    if adapted is not None and spec.settings.vision == "frozen":
        _save_adapter(adapted, spec.base, folder / ADAPTER)
    network.config.save_pretrained(folder)
    earlier = network.generation_config
    if (spec.base.folder / "generation_config.json").exists():  # The config's ids may be stale.
        earlier = type(earlier).from_pretrained(spec.base.folder)
    _generation_config(info, earlier).save_pretrained(folder)
    processor = spec.base.load_processor()
    set_picture_size(processor, spec.base, info.extractor["resolution"], info.extractor["tiles"])
    processor.save_pretrained(folder)
    for path in folder.rglob("*.safetensors"):  # Only their owner could read them.
        shutil.copymode(folder / CONFIG, path)
    return {"parts": [], "architecture": {**spec.architecture(), "base": None}}


def _save_adapter(adapted: Any, base: Checkpoint, folder: Path) -> None:
    config = adapted.peft_config["default"]
    config.base_model_name_or_path = base.public_name
    config.revision = base.revision
    adapted.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # It is an empty form, with a local path.


def _generation_config(info: ModelInfo, earlier: Any) -> Any:
    """Return the settings under which transformers' `generate` searches as Paracap does."""
    tokenizer, decoding = info.tokenizer, info.decoding
    ranking = {"length_penalty": decoding.length_penalty, "early_stopping": "never"}
    return type(earlier)(
        bos_token_id=earlier.bos_token_id,
        pad_token_id=earlier.pad_token_id,
        eos_token_id=tokenizer.end_id,
        forced_eos_token_id=tokenizer.end_id,
        begin_suppress_tokens=[tokenizer.end_id],
        suppress_tokens=list(tokenizer.banned_ids),
        max_new_tokens=decoding.max_length + 1,
        num_beams=decoding.beam,
        **(ranking if decoding.beam > 1 else {}),
    )
