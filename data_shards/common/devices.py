"""The device that a network runs on."""

import os

import torch

from paracap.data_shards.common.errors import UserError


def choose_device(name: str | torch.device | None) -> torch.device:
    """Return the named device, or else a GPU if there is one."""
    try:
        return torch.empty(
            0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:200]
        raise UserError(f"Cannot use device '{name}' ({cause}). Try cpu.") from None


def total_memory(device: torch.device) -> int:
    """Return the bytes that a GPU has, or that the host has."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
