"""An exported model: weights, settings, tokenizer and card, with no pickle."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

import torch
from pydantic import ValidationError
from torch import Tensor

from paracap.data_shards.common.devices import choose_device
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import write_json, write_text
from paracap.trainer.artifacts.locations import (
    CONFIG,
    FORMAT,
    VERSION,
    WEIGHTS,
    extractor_of,
    find_model,
    read_config,
)
from paracap.trainer.artifacts.model_cards import card, mlflow_description
from paracap.trainer.artifacts.trained_model import ModelInfo, TrainedModel
from paracap.trainer.artifacts.weights import StoredWeights, write_weights
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.models.protocols import Model
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.models.shared.settings import ModelSettings
from paracap.trainer.text import load_tokenizer, save_tokenizer

_SHARED: WeakValueDictionary[object, Model] = WeakValueDictionary()


def save_model(
    info: ModelInfo, weights: Mapping[str, Tensor], parts: Collection[str], folder: Path
) -> None:
    """Write a model whose `weights` are those of some of its `parts`."""
    write_weights(folder / WEIGHTS, weights)
    save_info(info, parts, folder)


def save_info(
    info: ModelInfo, parts: Collection[str], folder: Path, fragments: str | None = None
) -> None:
    """Write all but the weights. config.json comes last, since it marks a model as whole.

    `fragments` names the subfolder that holds the weights, if they are not yet in one file.
    """
    save_tokenizer(info.tokenizer, folder)
    write_text(folder / "README.md", card(info))
    if "caption" in info.abilities:
        write_text(folder / "MLmodel", mlflow_description(info.decoding))
    config = {
        "format": FORMAT,
        "version": VERSION,
        "architecture": info.spec.architecture(),
        "extractor": info.extractor,
        "decoding": {
            "beam": info.decoding.beam,
            "length_penalty": info.decoding.length_penalty,
            "max_length": info.decoding.max_length,
        },
        "tasks": info.tasks,
        "abilities": info.abilities,
        "parts": sorted(parts),
        "constraint": info.constraint,
        "training": info.training,
    }
    write_json(folder / CONFIG, config | ({"fragments": fragments} if fragments else {}))


def load_info(folder: Path) -> ModelInfo:
    config, tokenizer = read_config(folder), load_tokenizer(folder)
    try:
        sizes = dict(config["architecture"])
        if sizes.pop("vocabulary_size") != len(tokenizer):
            raise UserError(
                f"{folder} holds another model's tokenizer. Copy the whole folder again."
            )
        feature_size = sizes.pop("feature_size")
        return ModelInfo(
            JointSpec(ModelSettings(**sizes), tokenizer, feature_size),
            extractor_of(folder),
            Decoding(**config["decoding"]),
            tuple(config["tasks"]),
            tuple(config["abilities"]),
            config["constraint"],
            config["training"],
        )
    except (KeyError, TypeError, ValueError) as error:
        cause = error.errors()[0]["loc"] if isinstance(error, ValidationError) else error
        raise UserError(f"{folder / CONFIG} is damaged ({cause}). Copy it again.") from None


def load_model(folder: Path, device: str | torch.device | None = None) -> TrainedModel:
    info, stored = load_info(folder), StoredWeights(folder)
    # Initial weights must not move the caller's random numbers.
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)  # For the parts that an export leaves out.
        try:
            network = info.spec.build()
            wanted = network.weights_of(read_config(folder)["parts"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(f"{folder / CONFIG} is damaged ({error}). Copy it again.") from None
        for name in sorted(wanted.keys() | stored.keys()):
            if name not in wanted or list(wanted[name].shape) != stored.shapes.get(name):
                raise UserError(
                    f"{folder / WEIGHTS} does not fit {CONFIG} in {name}. Copy both again."
                )
            wanted[name].copy_(stored[name])
    return info.with_network(network.eval().to(choose_device(device)))


def shared_network(folder: Path, device: torch.device) -> Model:
    """Load a finished stage's network, or return the copy that something else still holds."""
    key = folder.resolve(), (folder / WEIGHTS).stat().st_mtime_ns, device
    if (network := _SHARED.get(key)) is None:
        network = _SHARED[key] = load_model(folder, device).network
    return network


def load_captioners(paths: Sequence[Path], device: str | None) -> list[TrainedModel]:
    """Load one model, or the members of an ensemble."""
    if not paths:
        raise UserError("Name at least one model.")
    models = [load_model(find_model(path, "caption"), device) for path in paths]
    first = models[0].tokenizer
    for path, model in zip(paths, models, strict=True):
        if (model.tokenizer.to_bytes(), model.tokenizer.normalize) != (
            first.to_bytes(),
            first.normalize,
        ):
            raise UserError(
                f"{path} and {paths[0]} have different tokenizers, and so form no ensemble. "
                "Train its members on the same data, with the same tokenizer and data keys."
            )
    return models
