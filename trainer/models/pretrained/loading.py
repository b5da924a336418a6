"""Giving a skeleton its weights one at a time, each in the type and place where it will stay."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.matmul import use_fastest_matmul
from paracap.data_shards.extractors.vision_language.base_weights import BaseWeights, give_values
from paracap.trainer.models.placement import Placement
from paracap.trainer.models.pretrained.narrow import allow_narrow_weights, frozen_matrices


def load_weights(network: Any, stored: BaseWeights, placement: Placement, wide: Tensor) -> None:
    """`wide` is one of the network's weights that has the type in which it computes."""
    frozen_type, room = placement.frozen_type, placement.room
    if room:
        network.requires_grad_(False)
        fits = _bytes(network, {}) <= next(iter(room.values()))
        frozen_type = torch.float32 if fits else torch.bfloat16
    narrow = frozen_matrices(network) if frozen_type != torch.float32 else []
    types = {id(module.weight): frozen_type for module in narrow}
    devices = spread(network, types, room) if len(room) > 1 else {}
    allow_narrow_weights(narrow, wide)
    use_fastest_matmul(network)
    for name, weight in network.named_parameters():
        device = next((to for place, to in devices.items() if _is_within(name, place)), "cpu")
        if weight in stored:
            stored.fill(weight, types.get(id(weight), torch.float32), device)
        else:
            give_values(weight, _new_adapter(name, weight).to(device, types.get(id(weight))))
        if not devices:
            placement.adopt(weight)
    if devices:
        from accelerate import dispatch_model

        dispatch_model(network, devices, skip_keys="cache", force_hooks=True)


def spread(
    network: Any, types: Mapping[int, torch.dtype], room: Mapping[torch.device, int]
) -> dict[str, Any]:
    """Give each module a GPU, filling them in turn. Return nothing if the first holds them all."""
    from accelerate import infer_auto_device_map
    from transformers.modeling_layers import GradientCheckpointingLayer

    if (needed := _bytes(network, types)) <= next(iter(room.values())):
        return {}
    blocks = {
        type(m).__name__ for m in network.modules() if isinstance(m, GradientCheckpointingLayer)
    }
    devices = infer_auto_device_map(
        network,
        max_memory={device.index: size for device, size in room.items()},
        no_split_module_classes=[*blocks, *(type(m).__name__ for m in _vision_sides(network))],
        special_dtypes={n: types[id(w)] for n, w in network.named_parameters() if id(w) in types},
    )
    if not all(isinstance(device, int) for device in devices.values()):
        raise UserError(
            f"The model needs {needed / 2**30:,.0f} GiB even in bf16, and the {len(room)} GPUs "
            f"have room for {sum(room.values()) / 2**30:,.0f}. Use a machine with more, or give "
            "--device cpu."
        )
    return dict(devices)


def _vision_sides(network: Any) -> list[nn.Module]:
    """Their own code mixes tensors of several layers, so each stays on one device."""
    language = network.get_decoder()
    return [child for child in network.model.children() if child is not language]


def _is_within(name: str, place: str) -> bool:
    return not place or f"{name}.".startswith(f"{place}.")


def _bytes(network: Any, types: Mapping[int, torch.dtype]) -> int:
    return sum(w.numel() * types.get(id(w), torch.float32).itemsize for w in network.parameters())


def _new_adapter(name: str, weight: nn.Parameter) -> Tensor:
    """Start as LoRA does: A like any linear layer, and B at zero."""
    values = torch.zeros(weight.shape)
    return nn.init.kaiming_uniform_(values, a=math.sqrt(5)) if "lora_A" in name else values
