"""The DeepSpeed engine of one stage."""

import copy
import logging
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.config import DeepSpeedConfig
from deepspeed.utils import safe_get_full_fp32_param
from pydantic import ValidationError
from torch import Tensor, nn

from data_shards.errors import UserError
from trainer.models.joint import JointModel
from trainer.models.packing import to_device
from trainer.recipes.schema import OptimizerSettings
from trainer.tasks.base import Batch, Task
from trainer.training.ds_config import DeepSpeedSettings
from trainer.training.optimizers import build_optimizer
from trainer.training.world import World
from trainer.training.zero_internals import (
    disable_shared_memory_op,
    mend_loss_scaling,
    save_without_hanging,
    skip_needless_copies,
)


class _AllTasks(nn.Module):
    """Runs every task in every pass, and holds only the parts that they train.

    Under ZeRO, ranks that use different parts get wrong weights, and an idle part still moves.
    """

    def __init__(self, model: JointModel, whole: JointModel, tasks: Sequence[Task]) -> None:
        super().__init__()
        for name, part in model.named_children():
            if any(name in task.parts for task in tasks):
                self.add_module(name, part)
        self._losses = [partial(task.losses, model, whole=whole) for task in tasks]

    def forward(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        sums: dict[str, Tensor] = {}
        for losses, batch in zip(self._losses, batches, strict=True):
            sums |= losses(batch)
        return sums


def prepare_deepspeed(settings: DeepSpeedSettings) -> None:
    """Join DeepSpeed to the process group, and have it check the config before any work."""
    disable_shared_memory_op()
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "`torch.distributed.* is deprecated", FutureWarning)
    deepspeed.init_distributed(dist_backend=torch.distributed.get_backend(), verbose=False)
    try:
        DeepSpeedConfig(settings.for_engine(1, None))
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        raise UserError(f"DeepSpeed refuses {settings.source}: {'; '.join(faults)}.") from None
    except (AssertionError, ValueError, TypeError) as error:
        raise UserError(f"DeepSpeed refuses {settings.source}: {error}") from None


class Engine:
    """It takes `model` over: under ZeRO 3, read the weights through `copy_weights_to` alone."""

    def __init__(
        self,
        model: JointModel,
        tasks: Sequence[Task],
        optimizer: OptimizerSettings,
        settings: DeepSpeedSettings,
        micro_batches: int,
        world: World,
    ) -> None:
        self._world = world
        self.terms = [term for task in tasks for term in task.terms]
        # Ranks generate for different numbers of steps, which split weights do not allow.
        split = settings.zero_stage == 3 and any(task.generates for task in tasks)
        self._whole = copy.deepcopy(model).to(world.device) if split else None
        self._module = _AllTasks(model, self._whole or model, tasks).to(world.device).train()
        self._engine: Any = deepspeed.initialize(
            model=self._module,
            optimizer=build_optimizer(self._module.parameters(), optimizer),
            config=settings.for_engine(micro_batches, optimizer.clip),
        )[0]
        mend_loss_scaling(self._engine.optimizer, settings.written.get("fp16", {}))
        skip_needless_copies(self._engine.optimizer, world.size)
        if self._whole is not None:
            self._whole.to(next(self._module.parameters()).dtype)

    def step(
        self,
        passes: Sequence[Sequence[Batch]],
        counts: Mapping[str, float],
        weights: Mapping[str, float],
        learning_rate: float,
    ) -> Tensor:
        """One update. `counts` are over all ranks and passes. Returns this rank's sums by term."""
        for group in self._engine.optimizer.param_groups:
            group["lr"] = learning_rate
        if self._whole is not None:
            self.copy_weights_to(self._whole, "decoder")
        # DeepSpeed averages over ranks and passes; the counts have done that already.
        undo = self._world.size * len(passes)
        factors = {term: undo * weight / (counts[term] or 1) for term, weight in weights.items()}
        totals = torch.zeros(len(self.terms), device=self._world.device)
        for batches in passes:
            sums = self._engine([to_device(batch, self._world.device) for batch in batches])
            self._engine.backward(sum(sums[term] * factor for term, factor in factors.items()))
            self._engine.step()
            totals += torch.stack([sums[term].detach() for term in self.terms])
        return totals

    @torch.no_grad()
    def copy_weights_to(self, plain: JointModel, part: str = "") -> None:
        """Whole and in fp32, on every rank. All ranks must call it."""
        for name, parameter in self._module.named_parameters():
            if name.startswith(part):
                whole = safe_get_full_fp32_param(parameter)
                plain.get_parameter(name).copy_(parameter if whole is None else whole)

    def save(self, folder: Path) -> None:
        save_without_hanging(self._engine, folder)

    def load(self, folder: Path) -> None:
        self._engine.load_checkpoint(str(folder.parent), tag=folder.name)

    def close(self) -> None:
        self._engine.destroy()
