"""Optimizers, and learning rates as pure functions of the step."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch

from paracap.trainer.engine.muon import Muon
from paracap.trainer.models.placement import whole_shape
from paracap.trainer.recipes.schema import OptimizerSettings, ScheduleSettings

_RISING_SHARE = 0.1  # Of the steps that are added to a stage.


def build_optimizer(
    parameters: Iterable[torch.nn.Parameter],
    settings: OptimizerSettings,
    orthogonal: Collection[torch.nn.Parameter] = (),
) -> torch.optim.Optimizer:
    """`orthogonal` are those of the parameters that Muon updates."""
    taken = set(orthogonal)
    weights = [weight for weight in parameters if weight not in taken]
    groups: list[dict[str, Any]] = [{"params": weights, "weight_decay": 0.0}]
    if settings.weight_decay:
        matrices = [weight for weight in weights if len(whole_shape(weight)) > 1]
        vectors = [weight for weight in weights if len(whole_shape(weight)) <= 1]
        groups = [
            {"params": matrices, "weight_decay": settings.weight_decay},
            {"params": vectors, "weight_decay": 0.0},
        ]
    others = settings.learning_rate, (settings.beta1, settings.beta2), settings.epsilon
    if orthogonal:
        hidden = {"params": [*orthogonal], "weight_decay": settings.weight_decay, "orthogonal": 1}
        return Muon([hidden, *(group for group in groups if group["params"])], *others)
    if settings.name == "radam":
        return torch.optim.RAdam(groups, *others)
    kind = torch.optim.Adam if settings.name == "adam" else torch.optim.AdamW
    return kind(groups, *others, fused=True)


def schedule_factor(
    schedule: ScheduleSettings, step: int, lengths: Sequence[int], epoch_steps: int
) -> float:
    """Return the share of the peak learning rate at `step`, which counts from 0.

    `lengths` are those that the stage has had, the last being its present one. Each step keeps the
    rate that it had before the stage was lengthened.
    """
    warmup = schedule.warmup_within(lengths[0])
    if step < warmup:
        return (step + 1) / warmup
    if schedule.name == "noam":
        return math.sqrt(warmup / (step + 1))
    if schedule.name in ("cosine", "linear"):
        start = max((length for length in lengths if length <= step), default=0)
        end = min(length for length in lengths if length > step)
        # The rate had fallen to zero, and rises again to the longer stage's curve.
        rise = max(min(schedule.warmup_steps, math.ceil(_RISING_SHARE * (end - start))), 1)
        share = min((step - start + 1) / rise, 1) if start else 1
        if schedule.name == "linear":
            return share * (end - step) / (end - warmup)
        return share * (1 + math.cos(math.pi * (step - warmup) / (end - warmup))) / 2
    if schedule.name == "step":
        return schedule.decay ** (step // (schedule.decay_epochs * epoch_steps))
    return 1.0
