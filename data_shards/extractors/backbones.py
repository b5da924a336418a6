"""Load vision backbones from timm and transformers, and give their outputs one shape."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import pretrained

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
    channels: int | None = None  # Given where the map has a cell for each stride.
    identity: dict[str, str] = field(default_factory=dict)  # What else decides the features.


def load_backbone(name: str, resolution: int | None) -> Backbone:
    """Load a hub model or a folder. Without `resolution`, the model's own is used."""
    family = pretrained.model_type(name)
    with pretrained.model_folder(name) as folder:
        if "architecture" in json.loads((folder / pretrained.CONFIG).read_bytes()):
            return _from_timm(name, folder, resolution)
        if family not in _TRANSFORMERS_CLASSES:
            raise UserError(
                f"Extractor {name} is a '{family}' model. Choose a ResNet, ViT, DINOv2, SigLIP or "
                "DETR of transformers, or a timm model (timm/NAME)."
            )
        return _from_transformers(folder, family, resolution)


def _as_map(patches: Tensor) -> Tensor:
    side = round(patches.shape[1] ** 0.5)
    return patches.transpose(1, 2).unflatten(2, (side, side))


def _from_timm(name: str, folder: Path, resolution: int | None) -> Backbone:
    import timm

    (folder / "model.safetensors").stat()  # Without it, timm would try the pickles beside it.
    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    settings = timm.data.resolve_model_data_config(model)  # type: ignore[attr-defined,no-untyped-call]
    resolution = resolution or settings["input_size"][-1]
    stride = 1
    if hasattr(model, "set_input_size"):
        model.set_input_size(img_size=(resolution, resolution))
        stride = model.patch_embed.patch_size[0] if hasattr(model, "patch_embed") else 1
    prefix = getattr(model, "num_prefix_tokens", 0)
    # Registers also come before the patches, but they do not describe the picture.
    has_registers = getattr(model, "reg_token", None) is not None
    only_registers = has_registers and getattr(model, "cls_token", None) is None

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor]:
        hidden = model.forward_features(pixels)
        if isinstance(hidden, Tensor) and hidden.ndim == 4:
            is_nhwc = getattr(model, "output_fmt", None) == "NHWC"
            cells = hidden.permute(0, 3, 1, 2) if is_nhwc else hidden
        elif isinstance(hidden, Tensor) and _fill_a_square(hidden.shape[1] - prefix):
            cells = _as_map(hidden[:, prefix:])
            if prefix and not only_registers:
                return cells, hidden[:, 0]
        elif hasattr(model, "forward_intermediates"):
            (cells,) = model.forward_intermediates(pixels, indices=1, intermediates_only=True)
        else:
            raise UserError(
                f"Extractor {name} gives no grid of features, as timm's {type(model).__name__} "
                "has no single last map. Choose another model, such as timm/resnet50.a1_in1k."
            )
        return cells, cells.mean((2, 3))

    mean, std = [*settings["mean"]], [*settings["std"]]
    identity = {"summary": "mean"} if only_registers else {}
    return Backbone(model, forward, resolution, stride, mean, std, identity=identity)


def _fill_a_square(patches: int) -> bool:
    return patches > 1 and math.isqrt(patches) ** 2 == patches


def _from_transformers(folder: Path, family: str, resolution: int | None) -> Backbone:
    options = {"add_pooling_layer": False} if family == "vit" else {}
    model = pretrained.load_transformers(_TRANSFORMERS_CLASSES[family], folder, **options)
    settings = pretrained.picture_settings(folder)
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
    channels = getattr(model.config, "hidden_size", None)
    return Backbone(model, forward, resolution or own_resolution, stride, mean, std, channels)
