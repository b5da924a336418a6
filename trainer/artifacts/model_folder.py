"""An exported model: weights, settings, tokenizer and card, with no pickle."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch

from paracap.data_shards.common.devices import choose_device
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import write_bytes, write_json, write_text
from paracap.trainer.artifacts.locations import (
    CONFIG,
    FORMAT,
    VERSION,
    WEIGHTS,
    can_do,
    find_model,
    read_config,
)
from paracap.trainer.artifacts.model_cards import card, mlflow_description
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.models.shared.joint import TRANSFERS, JointModel
from paracap.trainer.models.shared.layers import Architecture
from paracap.trainer.text import load_tokenizer, save_tokenizer


def save_model(
    model: TrainedModel, folder: Path, parts: Collection[str] = TRANSFERS["both"]
) -> None:
    """Each file is replaced whole, and config.json, which marks a model, comes last."""
    weights = {k: v for k, v in model.network.state_dict().items() if k.split(".")[0] in parts}
    write_bytes(folder / WEIGHTS, safetensors.torch.save(weights))
    save_tokenizer(model.tokenizer, folder)
    write_text(folder / "README.md", card(model))
    if can_do(model.tasks, "caption"):
        write_text(folder / "MLmodel", mlflow_description(model.decoding))
    decoding = model.decoding
    config = {
        "format": FORMAT,
        "version": VERSION,
        "architecture": asdict(model.network.shape),
        "extractor": model.extractor,
        "decoding": {
            "beam": decoding.beam,
            "length_penalty": decoding.length_penalty,
            "max_length": decoding.max_length,
        },
        "tasks": model.tasks,
        "parts": sorted(parts),
        "constraint": model.constraint,
        "training": model.training,
    }
    write_json(folder / CONFIG, config)


def load_model(folder: Path, device: str | torch.device | None = None) -> TrainedModel:
    config = read_config(folder)
    try:
        # Initial weights must not move the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # For the parts that an export leaves out.
            network = JointModel(Architecture(**config["architecture"]))
        unused = {
            k: v for k, v in network.state_dict().items() if k.split(".")[0] not in config["parts"]
        }
        network.load_state_dict(unused | safetensors.torch.load_file(folder / WEIGHTS))
        settings = config["extractor"], Decoding(**config["decoding"]), tuple(config["tasks"])
        model = TrainedModel(
            network.eval(),
            load_tokenizer(folder),
            *settings,
            config["constraint"],
            config["training"],
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / CONFIG} is damaged ({error}). Copy it again.") from None
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"Cannot load {folder / WEIGHTS} ({cause}). Copy it again.") from None
    if len(model.tokenizer) != network.shape.vocabulary_size:
        raise UserError(f"{folder} holds another model's tokenizer. Copy the whole folder again.")
    network.to(choose_device(device))
    return model


def load_captioners(paths: Sequence[Path], device: str | None) -> list[TrainedModel]:
    """One model, or the members of an ensemble."""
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
