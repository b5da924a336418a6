"""The device that a network runs on."""

import logging
import os
from contextlib import AbstractContextManager
from functools import cache

import torch

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.gpus import gpu_fault, unusable
from paracap.data_shards.common.matmul import cpu_abilities


@cache
def _usual_device() -> str:
    if fault := gpu_fault():
        logging.getLogger(__name__).warning(f"The GPU cannot be used, so the CPU is: {fault}")
    return "cuda" if not fault and torch.cuda.is_available() else "cpu"


def choose_device(name: str | torch.device | None) -> torch.device:
    """Return the named device, or else a GPU if there is one."""
    try:
        device = torch.device(name or _usual_device())
        if name and device.type == "cuda" and (fault := gpu_fault(device.index)):
            raise UserError(unusable(fault))
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:200]
        raise UserError(f"Cannot use device '{name}' ({cause}). Try cpu.") from None


def total_memory(device: torch.device) -> int:
    """Return the bytes that a GPU has, or that the host has."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cpu_has_bf16() -> bool:
    abilities = cpu_abilities()
    return bool(abilities.get("amx_bf16") or abilities.get("avx512_bf16"))


def extracting(device: torch.device) -> AbstractContextManager[object]:
    """Multiply in bf16 where the device has that. Features are stored in 16 bits anyway."""
    wanted = os.environ.get("PARACAP_EXTRACTION", "auto")
    if wanted not in ("auto", "fp32", "bf16"):
        raise UserError(f"PARACAP_EXTRACTION is '{wanted}'. Set it to auto, fp32 or bf16.")
    if wanted == "auto" and device.type == "cuda":
        wanted = "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    elif wanted == "auto":
        wanted = "bf16" if device.type == "cpu" and cpu_has_bf16() else "fp32"
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=wanted == "bf16")
