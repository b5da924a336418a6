"""The DeepSpeed engine of one stage."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import deepspeed
import torch
from deepspeed.runtime.config import DeepSpeedConfig
from pydantic import ValidationError
from torch import Tensor, nn

from paracap.data_shards.common.allocator import returning_freed_memory
from paracap.data_shards.common.errors import SharedError, UserError
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.config import DeepSpeedSettings
from paracap.trainer.engine.fragments import (
    Fragment,
    ParameterSlices,
    count_updates,
    read_fragments,
    write_fragments,
)
from paracap.trainer.engine.muon import Muon, hidden_matrices
from paracap.trainer.engine.optimizers import build_optimizer
from paracap.trainer.engine.partitioning import cast_weights
from paracap.trainer.engine.torch_flags import tensor_cores
from paracap.trainer.engine.zero_internals import (
    check_gradients,
    disable_shared_memory_op,
    fuse_clipping,
    fuse_gradient_norm,
    mend_loss_scaling,
)
from paracap.trainer.engine.zero_state import (
    inner_optimizer,
    loss_scale,
    own_fragments,
    placed_fragments,
    reading_norm,
    set_loss_scale,
    spread_masters,
)
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.protocols import Model
from paracap.trainer.recipes.schema import OptimizerSettings, RunningSettings
from paracap.trainer.tasks.base import Batch, Task
from paracap.trainer.tasks.losses import compiled_losses, task_losses

T = TypeVar("T")


class _Root(nn.Module):
    """The module that DeepSpeed wraps. ZeRO 3 plans its prefetching from one call to the next."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], T]) -> T:
        return work()


@contextmanager
def _held_back(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Within the block, the optimizer's `step` does nothing."""
    vars(optimizer)["step"] = lambda: None
    try:
        yield
    finally:
        del vars(optimizer)["step"]


def trained_weights(model: Model, tasks: Sequence[Task]) -> dict[str, nn.Parameter]:
    """Return the weights that get a gradient. Under ZeRO an idle one would still move."""
    weights = model.weights_of({part for task in tasks for part in task.parts})
    return {name: weight for name, weight in weights.items() if weight.requires_grad}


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
    """Trains `model` itself, which is the only copy of the weights. All ranks call every method."""

    @returning_freed_memory()
    def __init__(
        self,
        model: Model,
        tasks: Sequence[Task],
        optimizer: OptimizerSettings,
        settings: DeepSpeedSettings,
        micro_batches: int,
        group: ProcessGroup,
        running: RunningSettings,
    ) -> None:
        self._model, self._group, self._is_compiled = model, group, running.compile
        self.terms = [term for task in tasks for term in task.terms]
        self.gradient_norm: float | None = None  # Of the last step, before it was clipped.
        self._weights = trained_weights(model, tasks)
        for name, weight in model.named_parameters():
            weight.requires_grad_(name in self._weights)
        if (dtype := settings.precision.weight_type) != torch.float32:
            cast_weights(model, dtype)
        model.to(group.device).train()
        if running.activation_checkpointing:
            model.enable_recomputation()
        self._losses = (compiled_losses if running.compile else task_losses)(model, tasks)
        hidden = set(hidden_matrices(model) if optimizer.name == "muon" else ())
        matrices = {name: weight for name, weight in self._weights.items() if weight in hidden}
        inner = build_optimizer(self._weights.values(), optimizer, matrices.values())
        try:
            with _held_back(inner):  # With 16-bit weights, DeepSpeed would take a blank step.
                self._engine: Any = deepspeed.initialize(
                    model=_Root(model),
                    optimizer=inner,
                    config=settings.for_engine(micro_batches, optimizer.clip),
                )[0]
        except (AssertionError, NotImplementedError, ValueError) as error:
            raise SharedError(f"DeepSpeed refuses {settings.source}: {error}") from None
        if isinstance(inner, Muon):
            sharers = group if settings.zero_stage and group.size > 1 else None
            inner.bind(matrices, placed_fragments(self._engine, matrices), sharers)
        mend_loss_scaling(self._engine.optimizer, settings.written.get("fp16", {}))
        check_gradients(self._engine.optimizer)
        fuse_gradient_norm(self._engine.optimizer)
        fuse_clipping(self._engine)
        if settings.zero_stage == 0 and group.size == 1:  # One rank's mean gradient is its own.
            self._engine.enable_backward_allreduce = False
        if settings.zero_stage == 3:
            model.any_rank = group.any

    def _sum_losses(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        """Run every task. Under ZeRO, ranks that use different parts get wrong weights."""
        sums: dict[str, Tensor] = {}
        for losses, batch in zip(self._losses, batches, strict=True):
            sums |= losses(to_device(batch, self._group.device))
        return sums

    def step(
        self,
        passes: Sequence[Sequence[Batch]],
        counts: Mapping[str, float],
        weights: Mapping[str, float],
        learning_rate: float,
        with_norm: bool = False,
    ) -> dict[str, float] | None:
        """Make one update. `counts`, and the sums by term that it returns, are over all ranks.

        If a loss or a gradient is not finite, no rank updates anything, and it returns None.
        `with_norm` has the step set `gradient_norm`, which changes no result.
        """
        self.gradient_norm = None
        for parameter_group in self._engine.optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        # DeepSpeed averages over ranks and passes; the counts have done that already.
        undo = self._group.size * len(passes)
        factors = {term: undo * weight / (counts[term] or 1) for term, weight in weights.items()}
        totals = torch.zeros(len(self.terms), device=self._group.device)
        for number, batches in enumerate(passes):
            if number:
                self._engine.step()  # It only counts the pass before.
            with tensor_cores(self._group.device):
                sums = self._engine(partial(self._sum_losses, batches))
                self._engine.backward(sum(sums[term] * factor for term, factor in factors.items()))
            totals += torch.stack([sums[term].detach() for term in self.terms])
        shared = self._group.sum(totals)
        applied = self._update(all(map(math.isfinite, shared)), with_norm)
        return dict(zip(self.terms, shared, strict=True)) if applied else None

    def _update(self, finite: bool, with_norm: bool) -> bool:
        engine, scale = self._engine, loss_scale(self._engine).get("cur_scale")
        inner = inner_optimizer(engine)
        is_plain = engine.optimizer is inner
        if is_plain and (scale is None or with_norm):
            size = self._gradient_size(with_norm)
            # Without a scaler, nothing else checks the gradient.
            finite = finite and (scale is not None or math.isfinite(size))
            if with_norm:
                self._note_norm(size / (scale or 1))
        # Even if it is not finite, DeepSpeed must end the step, to clear its gradients.
        with (
            nullcontext() if finite else _held_back(inner),
            reading_norm(engine, self._note_norm) if with_norm and not is_plain else nullcontext(),
        ):
            engine.step()
        # An overflow that lowers the loss scale is fp16's normal course, and no fault.
        lowered = loss_scale(engine).get("cur_scale") != scale
        return finite and (engine.was_step_applied() or lowered)

    def _gradient_size(self, as_norm: bool) -> float:
        """Return the gradient's norm, or on a CPU perhaps its sum, which is cheaper there."""
        gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
        if as_norm or self._group.device.type != "cpu":
            return nn.utils.get_total_norm(gradients).item()
        return torch.stack([gradient.sum() for gradient in gradients]).sum().item()

    def _note_norm(self, norm: float) -> None:
        self.gradient_norm = norm if math.isfinite(norm) else None

    def evaluate(self, work: Callable[[], T]) -> T:
        """Call `work`, which uses the model, without dropout, gradients, autocast or compiling."""
        results: list[T] = []  # ZeRO 3 would search a returned value for tensors.
        eagerly = torch.compiler.set_stance("force_eager") if self._is_compiled else nullcontext()
        self._model.eval()
        try:
            with torch.no_grad(), eagerly:
                self._engine.module(lambda: results.append(work()))
        finally:
            self._model.train()
        return results[0]

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint needs beside the fragments. It is the same on all ranks."""
        updates = count_updates(inner_optimizer(self._engine))
        return {"updates": updates, "loss_scale": loss_scale(self._engine)}

    def save(self, path: Path) -> ParameterSlices:
        """Write this rank's slices of the weights that train, with their optimizer state."""
        return write_fragments(path, self._written_fragments(), inner_optimizer(self._engine))

    def save_weights(self, path: Path) -> ParameterSlices:
        """Write this rank's slices of the weights that train, in fp32."""
        return write_fragments(path, self._written_fragments(), None)

    def _written_fragments(self) -> list[Fragment]:
        is_copy = self._engine.zero_optimization_stage() == 0 and not self._group.is_main
        return [] if is_copy else own_fragments(self._engine, self._weights)

    def load(self, files: Mapping[Path, ParameterSlices], state: dict[str, Any]) -> None:
        fragments = own_fragments(self._engine, self._weights)
        optimizer = inner_optimizer(self._engine)
        self._group.gather(lambda: read_fragments(files, fragments, optimizer, state["updates"]))
        spread_masters(self._engine, self._weights)
        set_loss_scale(self._engine, state["loss_scale"])

    def close(self) -> None:
        self._engine.destroy()
