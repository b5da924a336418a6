"""Vision backbones from timm and transformers, behind one shape of output."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from data_shards.errors import UserError

# Pixels [batch, 3, side, side] to a map [batch, channels, rows, columns] and a summary
# [batch, channels] of the whole picture.
Forward = Callable[[Tensor], tuple[Tensor, Tensor]]

_TRANSFORMERS_CLASSES = {
    "resnet": "ResNetModel",
    "vit": "ViTModel",
    "dinov2": "Dinov2Model",
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
}


@dataclass(frozen=True)
class Backbone:
    module: nn.Module
    forward: Forward
    resolution: int
    stride: int  # The resolution must be a multiple of it, or the picture's edge is dropped.
    mean: list[float]
    std: list[float]


def load_backbone(name: str, resolution: int | None) -> Backbone:
    """`name` is a hub model or a folder. Without `resolution`, the model's own is used."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    folder = Path(name) if Path(name).is_dir() else _download(name)
    try:
        if not any(folder.glob("*.safetensors")):
            raise UserError(f"Extractor {name} has no .safetensors weights. Choose one that has.")
        config = json.loads((folder / "config.json").read_bytes())
        if "architecture" in config:
            return _from_timm(folder, resolution)
        if config.get("model_type") not in _TRANSFORMERS_CLASSES:
            raise UserError(
                f"Extractor {name} is a '{config.get('model_type')}' model. Choose a ResNet, ViT, "
                "DINOv2 or SigLIP of transformers, or a timm model (timm/NAME)."
            )
        return _from_transformers(folder, config["model_type"], resolution)
    except UserError:
        raise
    except Exception as error:  # The two libraries raise many kinds for a damaged folder.
        raise UserError(
            f"Cannot load extractor {name} from {folder}: {error}. Fetch its files again."
        ) from None


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    def snapshot(cached_only: bool) -> Path:
        patterns = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
        return Path(snapshot_download(name, allow_patterns=patterns, local_files_only=cached_only))

    # The cache comes first: it works offline, and the weights never change under a model.
    try:
        if any((folder := snapshot(cached_only=True)).glob("*.safetensors")):
            return folder
    except (OSError, ValueError):
        pass
    logging.getLogger(__name__).info(f"Downloading extractor {name}.")
    try:
        return snapshot(cached_only=False)
    except Exception as error:  # The hub client's errors share no base class.
        raise UserError(
            f"Extractor '{name}' is no folder, and cannot be downloaded "
            f"({str(error).strip().splitlines()[0]}). Check the name (such as "
            "facebook/dinov2-small or timm/resnet50.a1_in1k) and the connection."
        ) from None


def _as_map(patches: Tensor) -> Tensor:
    side = round(patches.shape[1] ** 0.5)
    return patches.transpose(1, 2).unflatten(2, (side, side))


def _from_timm(folder: Path, resolution: int | None) -> Backbone:
    import timm

    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    settings = timm.data.resolve_model_data_config(model)  # type: ignore[attr-defined,no-untyped-call]
    resolution = resolution or settings["input_size"][-1]
    stride = 1
    if hasattr(model, "set_input_size"):
        model.set_input_size(img_size=(resolution, resolution))
        stride = model.patch_embed.patch_size[0]

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor]:
        hidden = model.forward_features(pixels)
        if hidden.ndim == 3:
            prefix = getattr(model, "num_prefix_tokens", 0)
            cells = _as_map(hidden[:, prefix:])
            return cells, hidden[:, 0] if prefix else cells.mean((2, 3))
        if getattr(model, "output_fmt", None) == "NHWC":
            hidden = hidden.permute(0, 3, 1, 2)
        return hidden, hidden.mean((2, 3))

    return Backbone(model, forward, resolution, stride, [*settings["mean"]], [*settings["std"]])


def _from_transformers(folder: Path, family: str, resolution: int | None) -> Backbone:
    import transformers

    # Loading a tower of a larger checkpoint lists every weight that it does not need.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"add_pooling_layer": False} if family == "vit" else {}
    model, report = getattr(transformers, _TRANSFORMERS_CLASSES[family]).from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **options
    )
    if report["missing_keys"]:
        raise ValueError(f"the weights lack {min(report['missing_keys'])}")
    settings = json.loads((folder / "preprocessor_config.json").read_bytes())
    size = settings.get("crop_size") or settings["size"]
    own_resolution = size if isinstance(size, int) else max(size.values())

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor]:
        if family == "resnet":
            output = model(pixels)
            return output.last_hidden_state, output.pooler_output.flatten(1)
        output = model(pixels, **({} if family == "dinov2" else {"interpolate_pos_encoding": True}))
        hidden = output.last_hidden_state
        if family.startswith("siglip"):
            return _as_map(hidden), output.pooler_output
        return _as_map(hidden[:, 1:]), hidden[:, 0]

    stride = getattr(model.config, "patch_size", 1)
    mean, std = settings["image_mean"], settings["image_std"]
    return Backbone(model, forward, resolution or own_resolution, stride, mean, std)
