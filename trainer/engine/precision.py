"""Choosing the precision: what the config says, or else what the hardware is fastest with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from paracap.data_shards.common.devices import cpu_has_bf16
from paracap.data_shards.common.errors import UserError

_AUTOCAST_TYPES = {"bfloat16": "bf16", "bf16": "bf16", "float16": "fp16", "fp16": "fp16"}


@dataclass(frozen=True)
class Precision:
    name: str  # "fp32", "bf16" or "fp16"
    autocast: bool  # Otherwise DeepSpeed casts the weights, and keeps fp32 copies.
    reason: str

    @property
    def dtype(self) -> torch.dtype:
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[self.name]

    @property
    def weight_type(self) -> torch.dtype:
        return torch.float32 if self.autocast else self.dtype

    def frozen_type(self, wanted: str) -> torch.dtype:
        """Apply `running.frozen_weights`. A product in bf16 would round those matrices anyway."""
        is_narrow = wanted == "bf16" or (wanted == "auto" and self.name == "bf16")
        return torch.bfloat16 if is_narrow else torch.float32

    def __str__(self) -> str:
        if self.name == "fp32":
            return f"fp32, because {self.reason}"
        way = "autocast" if self.autocast else "weights with fp32 copies"
        scaling = " and loss scaling" if self.name == "fp16" else ""
        return f"mixed, {self.name} {way}{scaling}, because {self.reason}"


@dataclass(frozen=True)
class Gpu:
    """A GPU that need not be in this machine, for which a job is planned."""

    name: str
    memory: int
    generation: int  # The major number of its compute capability.
    type: ClassVar[str] = "cuda"


def fast_types(device: torch.device | Gpu) -> tuple[tuple[str, ...], str]:
    """List the 16-bit types that this device multiplies faster than fp32, and say why."""
    if device.type == "cuda":
        if isinstance(device, Gpu):
            name, major = device.name, device.generation
        else:
            name, major = torch.cuda.get_device_name(device), torch.cuda.get_device_capability()[0]
        if major >= 8:
            return ("bf16", "fp16"), f"{name} has tensor cores for both 16-bit types"
        if major == 7:
            return ("fp16",), f"{name} has tensor cores for fp16, but not for bf16"
        return (), f"{name} has no tensor cores"
    if cpu_has_bf16():
        return ("bf16",), "this CPU has bf16 instructions"
    return (), "this CPU has no bf16 instructions, so mixed precision would be slower"


def choose_precision(
    config: Mapping[str, Any], device: torch.device | Gpu, source: str
) -> Precision:
    switches = {
        name: config.get(name, {}).get("enabled", False)
        for name in ("bf16", "fp16", "torch_autocast")
    }
    for name, switch in switches.items():
        if switch not in (True, False, "auto"):
            raise UserError(f'{source}: {name}.enabled is {switch!r}. Write true, false or "auto".')
    forced = [name for name, switch in switches.items() if switch != "auto" and switch]
    if len(forced) > 1:
        raise UserError(f"{source} turns on both {forced[0]} and {forced[1]}. Keep one.")
    if forced == ["torch_autocast"]:
        dtype = str(config["torch_autocast"].get("dtype")).removeprefix("torch.")
        if dtype not in _AUTOCAST_TYPES:
            raise UserError(f'{source}: torch_autocast.dtype must be "bfloat16" or "float16".')
        return Precision(_AUTOCAST_TYPES[dtype], True, "the config asks for it")
    if forced == ["fp16"] and device.type == "cpu":
        return Precision("fp16", True, "the config asks for fp16, which a CPU runs as autocast")
    if forced:
        return Precision(forced[0], False, "the config asks for it")
    if "auto" not in switches.values():
        tf32 = " (a GPU that has TF32 multiplies in that)" if device.type == "cuda" else ""
        return Precision("fp32", False, f"the config turns on no mixed precision{tf32}")
    fast, why = fast_types(device)
    for name in fast:
        if "auto" in (switches[name], switches["torch_autocast"]):
            return Precision(name, True, f"the config says auto and {why}")
    but = f", which the config does not allow ({fast[0]} is off)" if fast else ""
    return Precision("fp32", False, f"the config says auto and {why}{but}")
