"""The tasks' losses as functions of a batch, plain or compiled."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from paracap.trainer.models.batches import to_device
from paracap.trainer.models.compiling import compiled
from paracap.trainer.models.protocols import Model
from paracap.trainer.tasks.base import Batch, Task

Losses = Callable[[Batch], dict[str, Tensor]]


def task_losses(model: Model, tasks: Sequence[Task]) -> list[Losses]:
    return [partial(task.losses, model) for task in tasks]


def compiled_losses(model: Model, tasks: Sequence[Task]) -> list[Losses]:
    """Make a teacher-forced task one graph if the model allows. Others call compiled parts."""
    torch.compiler.reset()  # An earlier stage's graphs would count against the limit.
    results = []
    for function, task in zip(task_losses(model, tasks), tasks, strict=True):
        if is_one_graph := model.loss_is_one_graph and not task.generates:
            with torch.no_grad():  # What a task loads at its first use cannot be in a graph.
                function(to_device(task.prepare([], 0), model.device))
        results.append(compiled(function) if is_one_graph else function)
    model.compile_parts()
    return results
