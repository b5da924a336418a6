"""The most memory that this process has held."""

import re
from pathlib import Path
from typing import Any


def peak_gb(device: Any = None) -> float:
    """Return the peak memory of this process so far, or of its GPU."""
    if device is not None and device.type == "cuda":
        import torch

        return torch.cuda.max_memory_allocated() / 1e9
    # getrusage would report the parent's peak, which a child inherits.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(peak) * 1024 / 1e9
