"""The speed of large matrix products, which is the most that a rank's device can reach."""

import time
from functools import cache

import torch

from paracap.data_shards.common.matmul import linear
from paracap.trainer.engine.precision import fast_types
from paracap.trainer.engine.torch_flags import tensor_cores

_TURNS = 5


@cache
@torch.no_grad()
def matmul_speed(device: torch.device, dtype: torch.dtype) -> float:
    """Measure the operations a second."""
    side = 4096 if device.type == "cuda" else 1024
    if device.type == "cpu" and (dtype != torch.bfloat16 or not fast_types(device)[0]):
        dtype = torch.float32  # The other type is only emulated, and could take minutes.
    square = torch.ones(side, side, device=device, dtype=dtype)
    seconds: list[float] = []
    with tensor_cores(device):
        for _ in range(_TURNS):
            start = time.perf_counter()
            linear(square, square)[0, 0].item()  # Reading a value waits for a GPU.
            seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
