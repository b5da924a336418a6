"""Optimizers, and learning rates as pure functions of the step."""

import math
from collections.abc import Iterable

import torch

from paracap.trainer.models.placement import whole_shape
from paracap.trainer.recipes.schema import OptimizerSettings, ScheduleSettings


def build_optimizer(
    parameters: Iterable[torch.nn.Parameter], settings: OptimizerSettings
) -> torch.optim.Optimizer:
    weights = list(parameters)
    groups = [{"params": weights, "weight_decay": 0.0}]
    if settings.weight_decay:
        matrices = [weight for weight in weights if len(whole_shape(weight)) > 1]
        vectors = [weight for weight in weights if len(whole_shape(weight)) <= 1]
        groups = [
            {"params": matrices, "weight_decay": settings.weight_decay},
            {"params": vectors, "weight_decay": 0.0},
        ]
    common = (groups, settings.learning_rate, (settings.beta1, settings.beta2), settings.epsilon)
    if settings.name == "radam":
        return torch.optim.RAdam(*common)
    return (torch.optim.Adam if settings.name == "adam" else torch.optim.AdamW)(*common, fused=True)


def schedule_factor(schedule: ScheduleSettings, step: int, steps: int, epoch_steps: int) -> float:
    """Return the share of the peak learning rate at `step`, which counts from 0, of `steps`."""
    warmup = schedule.warmup_within(steps)
    if step < warmup:
        return (step + 1) / warmup
    if schedule.name == "noam":
        return math.sqrt(warmup / (step + 1))
    if schedule.name == "cosine":
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    if schedule.name == "step":
        return schedule.decay ** (step // (schedule.decay_epochs * epoch_steps))
    return 1.0
