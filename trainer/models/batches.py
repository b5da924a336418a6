"""Moving a batch, which is a nest of dataclasses, lists and tensors, to a device."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


def map_tensors(value: T, change: Callable[[Tensor], Tensor]) -> T:
    """Apply `change` to every tensor in a nest of dataclasses, lists and dicts."""
    nest: Any = value
    if isinstance(nest, Tensor):
        nest = change(nest)
    elif isinstance(nest, list) and nest and not isinstance(nest[0], int | str):
        nest = [map_tensors(item, change) for item in nest]
    elif isinstance(nest, dict):
        nest = {key: map_tensors(item, change) for key, item in nest.items()}
    elif is_dataclass(nest) and not isinstance(nest, type):
        changed = {f.name: map_tensors(getattr(nest, f.name), change) for f in fields(nest)}
        nest = replace(nest, **changed)
    return nest


def pinned(value: T, device: torch.device) -> T:
    """Put the tensors in pinned memory, which a GPU copies from without holding the host up."""
    return map_tensors(value, Tensor.pin_memory) if device.type == "cuda" else value


def to_device(value: T, device: torch.device) -> T:
    if device.type == "cpu":
        return value
    return map_tensors(pinned(value, device), lambda part: part.to(device, non_blocking=True))
