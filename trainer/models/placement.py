"""Where a model's weights go as it is built, so that nobody need hold a large one whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from paracap.data_shards.common.devices import total_memory

Block = TypeVar("Block", bound=nn.Module)

WEIGHTS_SHARE = 0.7  # Of a device's memory, in inference. Decoding needs the rest.


@dataclass(frozen=True)
class Placement:
    """By default, all weights stay on the host in fp32."""

    # It is called on each weight once that has its first values. ZeRO 3 partitions it then.
    adopt: Callable[[nn.Parameter], None] = lambda weight: None
    frozen_type: torch.dtype = torch.float32  # Of a pretrained model's frozen matrices.
    # For a model that will not train: the bytes that it may take on each device. A pretrained
    # one takes bf16 if it needs to, and then further devices.
    room: Mapping[torch.device, int] = field(default_factory=dict)


ON_THE_HOST = Placement()
_CURRENT = ContextVar("placement", default=ON_THE_HOST)


def for_inference(devices: Sequence[torch.device]) -> Placement:
    """Send each weight straight to the first device, unless the model needs the others too."""

    def adopt(weight: nn.Parameter) -> None:
        weight.data = weight.data.to(devices[0])

    room = {device: int(WEIGHTS_SHARE * total_memory(device)) for device in devices}
    return Placement(adopt, room=room)


@contextmanager
def placing(placement: Placement) -> Iterator[None]:
    """Have `placed` follow this placement within the block."""
    earlier = _CURRENT.set(placement)
    try:
        yield
    finally:
        _CURRENT.reset(earlier)


def placed(block: Block) -> Block:
    """Hand over a block whose weights have their first values. Change them no more afterwards."""
    for weight in block.parameters():
        _CURRENT.get().adopt(weight)
    return block


def is_partitioned(weight: Tensor) -> bool:
    return hasattr(weight, "ds_tensor")


def whole_shape(weight: Tensor) -> list[int]:
    """Return a weight's shape, even once ZeRO 3 has partitioned it."""
    return list(getattr(weight, "ds_shape", weight.shape))


def each_whole(weights: Mapping[str, Any]) -> Iterator[tuple[str, nn.Parameter]]:
    """Yield weights that may be changed, gathering one at a time. All ranks must do the same."""
    for name, weight in weights.items():
        if is_partitioned(weight):
            weight.all_gather()
        yield name, weight
        if is_partitioned(weight):
            weight.partition(has_been_updated=True)
