"""The most memory that a process has held."""

import re
from pathlib import Path
from typing import Any


def peak_gb(device: Any = None, process: int | str = "self") -> float:
    """Return the peak memory of a process so far, or that of this one on a GPU."""
    if device is not None and device.type == "cuda":
        import torch

        return torch.cuda.max_memory_allocated() / 1e9
    # getrusage would report the parent's peak, which a child inherits.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]
    return int(peak) * 1024 / 1e9
