"""Choosing the lightest DeepSpeed config with which a job fits its devices."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from paracap.data_shards.common.devices import total_memory
from paracap.data_shards.common.errors import UserError
from paracap.trainer.engine.config import (
    DeepSpeedSettings,
    default_config,
    load_settings,
)
from paracap.trainer.engine.precision import Gpu
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.planning.memory import STATE, Job, Memory, stage_memory

log = logging.getLogger(__name__)

_USABLE_SHARE = 0.9  # Allocators lose the rest between their blocks.
_LIBRARIES = 2**30  # What a rank takes before it has any model.
_MOST_RANKS = 1024


@dataclass(frozen=True)
class Hardware:
    device: torch.device | Gpu
    memory: float  # Of a rank's device.
    host_memory: float  # A rank's share of its machine's. It is infinite where it is not known.

    @classmethod
    def here(cls, device: torch.device, ranks_on_host: int) -> "Hardware":
        host = total_memory(torch.device("cpu")) / ranks_on_host
        return cls(device, total_memory(device) if device.type == "cuda" else host, host)

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def holds(self, memory: Memory) -> bool:
        return self.on_device(memory) <= room(self.memory) and (
            not memory.on_host or memory.on_host <= room(self.host_memory)
        )

    def on_device(self, memory: Memory) -> int:
        return memory.total - (memory.on_host if self.is_gpu else 0)


def room(memory: float) -> float:
    return max(_USABLE_SHARE * memory - _LIBRARIES, memory / 2)


@dataclass(frozen=True)
class Setup:
    config: str
    settings: DeepSpeedSettings
    recompute: bool
    at_once: int | None = None  # The samples in a rank's pass, if its whole share is too many.

    def memories(self, job: Job) -> list[Memory]:
        return [stage_memory(job, stage, self.settings, self.recompute) for stage in job.stages]

    def fits(self, job: Job, hardware: Hardware) -> bool:
        return all(map(hardware.holds, self.memories(job)))

    def applied(self, recipe: Recipe) -> Recipe:
        running = recipe.running.model_copy(update={"activation_checkpointing": self.recompute})
        return recipe.model_copy(update={"running": running})

    def __str__(self) -> str:
        means = [f"{self.at_once} sample(s) in a rank's pass"] * bool(self.at_once)
        means += ["activation checkpointing"] * self.recompute
        return f"{self.config}, with {' and '.join(means)}" if means else self.config


def choose_setup(job: Job, config: str | None, hardware: Hardware) -> Setup:
    """Follow the user's config, or else find the lightest that fits. Refuse a job that cannot."""
    if config is not None:
        return _checked(job, config, hardware)
    if fitting := lightest_setup(job, hardware):
        return fitting
    *_, leanest = _setups(job, hardware)
    raise UserError(f"{_shortfall(job, leanest, hardware)} {_advice(job, hardware)}")


def lightest_setup(job: Job, hardware: Hardware) -> Setup | None:
    return next((one for one in _setups(job, hardware) if one.fits(job, hardware)), None)


def given_setup(job: Job, config: str, hardware: Hardware) -> Setup:
    settings, running = load_settings(config, hardware.device), job.recipe.running
    return Setup(config, settings, running.activation_checkpointing)


def _checked(job: Job, config: str, hardware: Hardware) -> Setup:
    """Refuse the user's own config only on figures that are exact."""
    setup = given_setup(job, config, hardware)
    if setup.fits(job, hardware):
        return setup
    better = lightest_setup(job, hardware)
    fix = f"Leave the config out, and it takes {better}." if better else _advice(job, hardware)
    for memory in setup.memories(job):
        state = replace(memory, parts={name: memory.parts[name] for name in STATE})
        if hardware.on_device(state) > hardware.memory:
            raise UserError(f"{_shortfall(job, setup, hardware)} {fix}")
    log.warning(f"{_shortfall(job, setup, hardware)} It may run out of memory. {fix}")
    return setup


def _setups(job: Job, hardware: Hardware) -> Iterator[Setup]:
    """Yield the choices from the fastest on. ZeRO 3 comes late, since it slows decoding so much."""
    running, configs = job.recipe.running, [default_config(job.ranks)]
    if not running.compile:
        configs += ["zero3"] * (job.ranks > 1)
        configs += ["zero3_offload"] * (hardware.device.type == "cuda")
    batches = (task.batch for stage in job.stages for task in job.tasks_of(stage).values())
    share = math.ceil(max(batches, default=1) / job.ranks)
    for config in configs:
        settings = load_settings(config, hardware.device)
        for recompute in sorted({running.activation_checkpointing, not running.compile}):
            yield Setup(config, settings, recompute)
            for at_once in (share >> halvings for halvings in range(1, share.bit_length())):
                yield Setup(config, settings.at_once(at_once), recompute, at_once)


def _shortfall(job: Job, setup: Setup, hardware: Hardware) -> str:
    memories = setup.memories(job)
    needed, place, there = max(map(hardware.on_device, memories)), "", hardware.memory
    if needed <= room(there):
        needed, there = max(memory.on_host for memory in memories), hardware.host_memory
        place = " of the host's memory"
    return (
        f"With {setup}, each of {job.ranks} rank(s) needs about {needed / 2**30:,.1f} GiB{place} "
        f"for this model of {job.size.weights:,} parameters, and has room for "
        f"{room(there) / 2**30:,.1f}."
    )


def _advice(job: Job, hardware: Hardware) -> str:
    ranks, pretrained = 2 * job.ranks, job.recipe.pretrained
    while ranks <= _MOST_RANKS and not lightest_setup(replace(job, ranks=ranks), hardware):
        ranks *= 2
    ways = [f"use {ranks} ranks with that much memory each"] * (ranks <= _MOST_RANKS)
    if pretrained and pretrained.train != "lora":
        ways.append("train adapters alone with --recipe pretrained-lora")
    precision = load_settings("zero0", hardware.device).precision
    if pretrained and precision.frozen_type(job.recipe.running.frozen_weights) == torch.float32:
        ways.append("add --set running.frozen_weights=bf16")
    return f"You can {', or '.join([*ways, 'choose a smaller model'])}."
