"""Choosing where a network runs."""

import os
import shutil

import torch

from data_shards.errors import UserError


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    try:
        return torch.empty(
            0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:200]
        raise UserError(f"Cannot use device '{name}' ({cause}). Try cpu.") from None


def require_compiler(device: torch.device, option: str) -> None:
    """torch.compile builds C++ for a CPU, and Triton's launchers in C for a GPU."""
    variable, usual = ("CXX", "g++") if device.type == "cpu" else ("CC", "gcc")
    if not shutil.which(name := os.environ.get(variable, usual)):
        raise UserError(
            f"{option} needs a compiler, and {name} was not found. Install it, name another in "
            f"{variable}, or leave the option out."
        )
