"""The DeepSpeed engine of one stage."""

import copy
import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.config import DeepSpeedConfig
from deepspeed.utils import safe_get_full_fp32_param
from pydantic import ValidationError
from torch import Tensor, nn

from paracap.data_shards.common.allocator import returning_freed_memory
from paracap.data_shards.common.errors import SharedError, UserError
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.config import DeepSpeedSettings
from paracap.trainer.engine.fragments import (
    ParameterSlices,
    count_updates,
    read_fragments,
    write_fragments,
)
from paracap.trainer.engine.optimizers import build_optimizer
from paracap.trainer.engine.torch_flags import tensor_cores
from paracap.trainer.engine.zero_internals import (
    check_gradients,
    disable_shared_memory_op,
    mend_loss_scaling,
    shorten_gloo_transfers,
    skip_needless_copies,
)
from paracap.trainer.engine.zero_state import (
    inner_optimizer,
    loss_scale,
    own_fragments,
    set_loss_scale,
    spread_masters,
)
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.packing import to_device
from paracap.trainer.models.shared.recomputation import recompute_blocks
from paracap.trainer.recipes.schema import OptimizerSettings, RunningSettings
from paracap.trainer.tasks.base import Batch, Task
from paracap.trainer.tasks.losses import Losses, compile_losses, task_losses


class _AllTasks(nn.Module):
    """Runs every task in every pass, and holds only the parts that they train.

    Under ZeRO, ranks that use different parts get wrong weights, and an idle part still moves.
    """

    def __init__(self, model: JointModel, tasks: Sequence[Task], losses: Sequence[Losses]) -> None:
        super().__init__()
        for name, part in model.named_children():
            if any(name in task.parts for task in tasks):
                self.add_module(name, part)
        self._losses = losses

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


def _decoder_of(model: JointModel) -> JointModel:
    """A copy without the other parts."""
    left_out = {id(part): None for name, part in model.named_children() if name != "decoder"}
    return copy.deepcopy(model, left_out)


def _twin_of(model: JointModel) -> JointModel:
    """A copy whose weights lie in the same memory, until DeepSpeed moves them."""
    return copy.deepcopy(model, {id(w): nn.Parameter(w.data) for w in model.parameters()})


class Engine:
    """It trains a copy of `plain`, whose weights are current only after `update_plain`."""

    @returning_freed_memory()
    def __init__(
        self,
        plain: JointModel,
        tasks: Sequence[Task],
        optimizer: OptimizerSettings,
        settings: DeepSpeedSettings,
        micro_batches: int,
        group: ProcessGroup,
        running: RunningSettings,
    ) -> None:
        self._plain, self._group, model = plain, group, _twin_of(plain)
        self.terms = [term for task in tasks for term in task.terms]
        # Ranks generate for different numbers of steps, which split weights do not allow.
        split = settings.zero_stage == 3 and any(task.generates for task in tasks)
        self._whole = _decoder_of(model).to(group.device) if split else None
        if running.activation_checkpointing:
            recompute_blocks(model)
        losses = task_losses(model, self._whole or model, tasks)
        if running.compile:
            losses = compile_losses(losses, model, tasks, group.device)
        self._module = _AllTasks(model, tasks, losses).to(group.device).train()
        try:
            self._engine: Any = deepspeed.initialize(
                model=self._module,
                optimizer=build_optimizer(self._module.parameters(), optimizer),
                config=settings.for_engine(micro_batches, optimizer.clip),
            )[0]
        except (AssertionError, NotImplementedError, ValueError) as error:
            raise SharedError(f"DeepSpeed refuses {settings.source}: {error}") from None
        mend_loss_scaling(self._engine.optimizer, settings.written.get("fp16", {}))
        check_gradients(self._engine.optimizer)
        skip_needless_copies(self._engine.optimizer, group.size)
        shorten_gloo_transfers(self._engine.optimizer, group.size)
        if self._whole is not None:
            self._whole.to(next(self._module.parameters()).dtype)
        if settings.zero_stage < 3:
            self._share_weights()

    def _share_weights(self) -> None:
        """Where they are on the host and in fp32, the plain model needs no memory of its own."""
        for name, parameter in self._module.named_parameters():
            if parameter.is_cpu and parameter.dtype == torch.float32:
                self._plain.get_parameter(name).data = parameter.data

    def step(
        self,
        passes: Sequence[Sequence[Batch]],
        counts: Mapping[str, float],
        weights: Mapping[str, float],
        learning_rate: float,
    ) -> dict[str, float] | None:
        """One update. `counts`, and the sums by term that it returns, are over all ranks.

        If a loss or a gradient is not finite, no rank updates anything, and it returns None.
        """
        for parameter_group in self._engine.optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        if self._whole is not None:
            self._copy_weights_to(self._whole, "decoder")
        # DeepSpeed averages over ranks and passes; the counts have done that already.
        undo = self._group.size * len(passes)
        factors = {term: undo * weight / (counts[term] or 1) for term, weight in weights.items()}
        totals = torch.zeros(len(self.terms), device=self._group.device)
        for number, batches in enumerate(passes):
            if number:
                self._engine.step()  # It only counts the pass before.
            with tensor_cores(self._group.device):
                sums = self._engine([to_device(batch, self._group.device) for batch in batches])
                self._engine.backward(sum(sums[term] * factor for term, factor in factors.items()))
            totals += torch.stack([sums[term].detach() for term in self.terms])
        shared = self._group.sum(totals)
        applied = self._update(all(map(math.isfinite, shared)))
        return dict(zip(self.terms, shared, strict=True)) if applied else None

    def _update(self, finite: bool) -> bool:
        engine, scale = self._engine, loss_scale(self._engine).get("cur_scale")
        inner = inner_optimizer(engine)
        if engine.optimizer is inner and scale is None:  # Then nothing else checks the gradient.
            gradients = [p.grad.sum() for p in self._module.parameters() if p.grad is not None]
            finite = finite and bool(torch.stack(gradients).sum().isfinite())
        if not finite:  # DeepSpeed must still end the step, to clear its gradients.
            vars(inner)["step"] = lambda: None
        engine.step()
        if not finite:
            del vars(inner)["step"]
        # An overflow that lowers the loss scale is fp16's normal course, and no fault.
        lowered = loss_scale(engine).get("cur_scale") != scale
        return finite and (engine.was_step_applied() or lowered)

    def update_plain(self) -> None:
        """Its weights are whole and in fp32, on every rank. All ranks must call it."""
        self._copy_weights_to(self._plain, "")

    @torch.no_grad()
    def _copy_weights_to(self, plain: JointModel, part: str) -> None:
        for name, parameter in self._module.named_parameters():
            if name.startswith(part):
                target = plain.get_parameter(name)
                if target.data_ptr() != parameter.data_ptr():  # Shared weights are current.
                    whole = safe_get_full_fp32_param(parameter)
                    target.copy_(parameter if whole is None else whole)

    def state(self) -> dict[str, Any]:
        """What a checkpoint needs beside the fragments. It is the same on all ranks."""
        updates = count_updates(inner_optimizer(self._engine))
        return {"updates": updates, "loss_scale": loss_scale(self._engine)}

    def save(self, path: Path) -> ParameterSlices:
        copied = self._engine.zero_optimization_stage() == 0 and not self._group.is_main
        fragments = [] if copied else own_fragments(self._engine)
        return write_fragments(path, fragments, inner_optimizer(self._engine))

    def load(self, files: Mapping[Path, ParameterSlices], state: dict[str, Any]) -> None:
        fragments, optimizer = own_fragments(self._engine), inner_optimizer(self._engine)
        self._group.gather(lambda: read_fragments(files, fragments, optimizer, state["updates"]))
        spread_masters(self._engine)
        set_loss_scale(self._engine, state["loss_scale"])

    def close(self) -> None:
        self._engine.destroy()
