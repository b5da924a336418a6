"""The GPUs for which a job can be planned on another machine."""

import re

from paracap.data_shards.common.errors import UserError
from paracap.trainer.engine.precision import Gpu

# Each one's memory in GiB, as CUDA reports it, and the major number of its compute capability.
_GPUS = {
    "T4": (14.5, 7),
    "V100-16GB": (15.7, 7),
    "V100-32GB": (31.7, 7),
    "L4": (22, 8),
    "A10": (22, 8),
    "RTX4090": (23.5, 8),
    "L40S": (44.4, 8),
    "A100-40GB": (39.4, 8),
    "A100-80GB": (79.2, 8),
    "H100": (79.1, 9),
    "H200": (139.7, 9),
}


def parse_gpu(text: str) -> Gpu:
    """Read a name such as H100, or a memory such as 24GB for any GPU that has bf16."""
    if (name := text.upper().replace(" ", "")) in _GPUS:
        memory, generation = _GPUS[name]
        return Gpu(name, int(memory * 2**30), generation)
    if (size := re.fullmatch(r"(\d+\.?\d*)(GI?B?)?", name)) and float(size[1]):
        return Gpu(f"GPU of {size[1]} GB", int(float(size[1]) * 2**30), 8)
    raise UserError(
        f"--gpu {text} is unknown. Give its memory, such as 24GB, or one of: {', '.join(_GPUS)}."
    )
