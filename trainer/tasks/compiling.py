"""The tasks' losses through torch.compile."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from trainer.models.compiling import compile_model, compiled
from trainer.models.joint import JointModel
from trainer.models.packing import to_device
from trainer.tasks.base import Batch, Task

Losses = Callable[[Batch], dict[str, Tensor]]


def compiled_losses(model: JointModel, tasks: Sequence[Task], device: torch.device) -> list[Losses]:
    """A transformer's teacher-forced task is one graph. The others call compiled parts."""
    torch.compiler.reset()  # An earlier stage's graphs would count against the limit.
    model.to(device)
    losses: list[Losses] = [partial(task.losses, model, whole=model) for task in tasks]
    for number, task in enumerate(tasks):
        if model.shape.decoder == "transformer" and not task.generates:
            with torch.no_grad():  # What a task loads at its first use cannot be in a graph.
                losses[number](to_device(task.prepare([], 0), device))
            losses[number] = compiled(losses[number])
    compile_model(model)
    return losses
