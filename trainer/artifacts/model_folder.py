"""An exported model: weights, settings, tokenizer and card, with no pickle."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

import torch
from pydantic import ValidationError
from torch import Tensor

from paracap.data_shards.common.devices import choose_device
from paracap.data_shards.common.errors import UserError, is_out_of_memory
from paracap.data_shards.common.files import naming, write_json, write_text
from paracap.data_shards.extractors.base import portable_identity
from paracap.data_shards.format.records import Identity
from paracap.trainer.artifacts.locations import (
    CONFIG,
    FORMAT,
    OWN_CONFIG,
    VERSION,
    WEIGHTS,
    find_model,
    read_config,
)
from paracap.trainer.artifacts.mlflow_model import write_description, write_environment
from paracap.trainer.artifacts.model_cards import card
from paracap.trainer.artifacts.trained_model import ModelInfo, TrainedModel
from paracap.trainer.artifacts.weights import StoredWeights, write_weights
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.models.placement import Placement, each_whole, for_inference, whole_shape
from paracap.trainer.models.protocols import ModelSpec
from paracap.trainer.text import save_tokenizer


class _FolderModule(Protocol):
    """What the module of each kind of model provides."""

    def read_spec(self, folder: Path, config: dict[str, Any]) -> ModelSpec: ...

    def read_extractor(self, folder: Path, config: dict[str, Any]) -> Identity: ...

    def spec_for_photos(self, info: ModelInfo) -> ModelSpec: ...

    def export_weights(
        self, info: ModelInfo, weights: Mapping[str, Tensor], parts: Collection[str], folder: Path
    ) -> dict[str, Any]: ...


# They are imported on demand, since transformers takes seconds to load.
_MODULES = {"shared": "shared_folder", "pretrained": "pretrained_folder"}


def _module_of(kind: str) -> _FolderModule:
    return cast(_FolderModule, import_module(f"{__package__}.{_MODULES[kind]}"))


def save_model(
    info: ModelInfo, weights: Mapping[str, Tensor], parts: Collection[str], folder: Path
) -> None:
    """Write a model whose `weights` are those of some of its `parts`."""
    write_weights(folder, weights.items())
    save_info(info, folder, parts=sorted(parts))


def export_model(
    info: ModelInfo, weights: Mapping[str, Tensor], parts: Collection[str], folder: Path
) -> None:
    """Write a model in the form that is shared: complete in itself, and without local paths."""
    info = replace(info, extractor=portable_identity(info.extractor))
    with naming(folder):
        entries = _module_of(info.spec.kind).export_weights(info, weights, parts, folder)
        if "caption" in info.abilities:
            write_environment(folder)
    save_info(info, folder, OWN_CONFIG if (folder / CONFIG).exists() else CONFIG, **entries)


def save_info(info: ModelInfo, folder: Path, name: str = CONFIG, **entries: Any) -> None:
    """Write all but the weights. The config comes last, since it marks a model as whole.

    `entries` say where the weights are: their `parts`, and perhaps the subfolder of `fragments`.
    """
    save_tokenizer(info.tokenizer, folder)
    write_text(folder / "README.md", card(info))
    if "caption" in info.abilities:
        write_description(folder, info.decoding)
    config = {
        "format": FORMAT,
        "version": VERSION,
        "kind": info.spec.kind,
        "architecture": info.spec.architecture(),
        "extractor": info.extractor,
        "decoding": {
            "beam": info.decoding.beam,
            "length_penalty": info.decoding.length_penalty,
            "max_length": info.decoding.max_length,
        },
        "tasks": info.tasks,
        "abilities": info.abilities,
        "constraint": info.constraint,
        "training": info.training,
        **({"rewarded_by": info.rewarded_by} if info.rewarded_by else {}),
    }
    write_json(folder / name, config | entries)


def load_info(folder: Path) -> ModelInfo:
    config = read_config(folder)
    try:
        module = _module_of(config["kind"])
        return ModelInfo(
            module.read_spec(folder, config),
            module.read_extractor(folder, config),
            Decoding(**config["decoding"]),
            tuple(config["tasks"]),
            tuple(config["abilities"]),
            config["constraint"],
            config["training"],
            rewarded_by=tuple(config.get("rewarded_by", ())),
        )
    except (KeyError, TypeError, ValueError) as error:
        cause = error.errors()[0]["loc"] if isinstance(error, ValidationError) else error
        path = folder / (OWN_CONFIG if (folder / OWN_CONFIG).exists() else CONFIG)
        raise UserError(f"{path} is damaged ({cause}). Copy it again.") from None


def load_model(folder: Path, device: str | torch.device | None = None) -> TrainedModel:
    """Load a model for use. If no device is named, a large one spreads over the machine's GPUs."""
    info, first = load_info(folder), choose_device(device)
    info = replace(info, spec=_module_of(info.spec.kind).spec_for_photos(info))
    others = range(torch.cuda.device_count()) if device is None else ()
    devices = [first, *(torch.device("cuda", n) for n in others if n != first.index)]
    return load_placed(folder, info, for_inference(devices), first)


def load_placed(
    folder: Path, info: ModelInfo, placement: Placement, device: torch.device
) -> TrainedModel:
    """Load the model that `info` describes. Under ZeRO 3, all ranks must call this."""
    stored = StoredWeights(folder)
    # Initial weights must not move the caller's random numbers.
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)  # For the parts that an export leaves out.
        try:
            network = info.spec.build(placement)
            wanted = network.weights_of(read_config(folder)["parts"])
        except (KeyError, TypeError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise UserError(f"{folder / CONFIG} is damaged ({error}). Copy it again.") from None
        for name in sorted(wanted.keys() | stored.keys()):
            if name not in wanted or whole_shape(wanted[name]) != stored.shapes.get(name):
                raise UserError(
                    f"{folder / WEIGHTS} does not fit {CONFIG} in {name}. Copy both again."
                )
        for name, weight in each_whole(wanted):
            weight.copy_(stored[name])
    if len({weight.device for weight in network.parameters()}) == 1:
        network.to(device)  # For its buffers. Those of a spread model are in their places.
    return info.with_network(network.eval())


def load_captioners(paths: Sequence[Path], device: str | None) -> list[TrainedModel]:
    """Load one model, or the members of an ensemble."""
    if not paths:
        raise UserError("Name at least one model.")
    models = [load_model(find_model(path, "caption"), device) for path in paths]
    # Whether a model's training text was detokenized does not change what its tokens mean.
    tokenizers = (model.tokenizer for model in models)
    kinds = [(one.to_bytes(), replace(one.normalize, detokenize=False)) for one in tokenizers]
    for path, kind in zip(paths, kinds, strict=True):
        if kind != kinds[0]:
            raise UserError(
                f"{path} and {paths[0]} have different tokenizers, and so form no ensemble. "
                "Train its members on the same data, with the same tokenizer and data keys."
            )
    return models
