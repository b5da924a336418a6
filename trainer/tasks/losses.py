"""The tasks' losses as functions of a batch, plain or compiled."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from paracap.trainer.models.compiling import compile_model, compiled
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.packing import to_device
from paracap.trainer.tasks.base import Batch, Task

Losses = Callable[[Batch], dict[str, Tensor]]


def task_losses(model: JointModel, whole: JointModel, tasks: Sequence[Task]) -> list[Losses]:
    return [partial(task.losses, model, whole=whole) for task in tasks]


def compile_losses(
    losses: Sequence[Losses], model: JointModel, tasks: Sequence[Task], device: torch.device
) -> list[Losses]:
    """A transformer's teacher-forced task is one graph. The others call compiled parts."""
    torch.compiler.reset()  # An earlier stage's graphs would count against the limit.
    model.to(device)
    results = []
    for function, task in zip(losses, tasks, strict=True):
        if is_one_graph := model.shape.decoder == "transformer" and not task.generates:
            with torch.no_grad():  # What a task loads at its first use cannot be in a graph.
                function(to_device(task.prepare([], 0), device))
        results.append(compiled(function) if is_one_graph else function)
    compile_model(model)
    return results
