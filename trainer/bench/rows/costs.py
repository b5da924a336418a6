"""Where a step's time and memory go."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from paracap.data_shards.common.allocator import keep_freed_memory
from paracap.data_shards.common.matmul import linear
from paracap.data_shards.common.peak_memory import peak_gb
from paracap.trainer.bench.footprint import spawned
from paracap.trainer.bench.results import Figures, Measured
from paracap.trainer.bench.rows.steps import bare_step, engine_step, plain_step, usual_task
from paracap.trainer.bench.scratch import scratch_folder
from paracap.trainer.bench.workloads import changed, random_data
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.distributed.rendezvous import join_process_group
from paracap.trainer.engine.speed import matmul_speed
from paracap.trainer.engine.torch_flags import tensor_cores
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.training.records.meter import Speedometer
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.tracking.tracker import RunDescription, Tracker

MEMORY_STEPS = 4
_STAGE = "bench"


def _output_layer_flops(hidden: torch.Size, weight: torch.Size, *rest: Any, **named: Any) -> int:
    """Three products: the logits, and two gradients."""
    return 3 * 2 * hidden[0] * weight.numel()


def _onednn_flops(x: torch.Size, weight: torch.Size, *rest: Any, **named: Any) -> int:
    return 2 * x.numel() * weight[0]


@contextmanager
def matrix_product(
    name: str, spec: JointSpec, images: int, group: ProcessGroup
) -> Iterator[Measured]:
    """The baseline does the step's useful operations as large square matmuls, so the ratio is
    the step's share of their FLOP/s. Padding and attention do not count as useful."""
    samples, context = random_data(spec, images)
    task, model = usual_task(name, context), spec.build()
    formulas: dict[Any, Any] = {torch.ops.paracap.cross_entropy: _output_layer_flops}
    if torch.backends.mkldnn.is_available():
        formulas[torch.ops.mkldnn._linear_pointwise] = _onednn_flops
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        task.losses(model, task.prepare(samples, 0))[name].backward()
    model.zero_grad()
    counts = counter.get_flop_counts()["Global"]
    useful = sum(flops for op, flops in counts.items() if op is not torch.ops.aten.bmm)
    side = 4 * spec.config.width
    square = torch.randn(side, side, device=group.device)
    rows = round(useful / (2 * side**2))

    @torch.no_grad()
    @tensor_cores(group.device)
    def matmuls() -> None:
        for start in range(0, rows, side):
            linear(square[: rows - start], square)

    with engine_step(model, task, samples, group) as step:
        yield step, matmuls, {"useful_gflop": useful / 1e9}


@contextmanager
def machinery(name: str, spec: JointSpec, images: int, group: ProcessGroup) -> Iterator[Measured]:
    """With the loader, the engine and a line for mlflow, beside the same model on a ready batch.

    mlflow's thread runs in the turns of both sides, so its share of a core is given apart.
    """
    samples, context = random_data(spec, images)
    task = usual_task(name, context)
    figures: Figures = {}
    bare, batch = spec.build().to(group.device), task.prepare(samples, 0)
    batch = to_device(batch, group.device)
    with (
        engine_step(spec.build(), task, samples, group) as step,
        _tracked_run(figures) as run,
    ):
        numbers = count(1)
        speed = Speedometer(group, matmul_speed(group.device, torch.float32))

        def ours() -> None:
            line = {"stage": _STAGE, "step": next(numbers), "epoch": 0, "time": time.time()}
            losses = step()
            speed.add(batch.tokens, task.operations(bare, batch))
            run.log_metrics(line | losses | speed.read())

        yield ours, bare_step(bare, lambda: task.losses(bare, batch)[name]), figures


@contextmanager
def _tracked_run(figures: Figures) -> Iterator[RunFolder]:
    with scratch_folder() as folder:
        run = RunFolder(folder)
        run.recipe.touch()
        description = RunDescription(stages=[_STAGE])
        Tracker(run, description).close("KILLED")  # Making the store is no cost of a step.
        others = set(threading.enumerate())
        tracker, start = Tracker(run, description), time.perf_counter()
        (thread,) = set(threading.enumerate()) - others
        try:
            yield run
            busy = time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))
            figures["mlflow_share_of_a_core"] = busy / (time.perf_counter() - start)
        finally:
            tracker.close("KILLED")


def _take_steps(ours: bool, name: str, spec: JointSpec, images: int, group: ProcessGroup) -> None:
    samples, context = random_data(spec, images)
    steps: AbstractContextManager[Callable[[], object]]
    if ours:
        keep_freed_memory()
        steps = engine_step(spec.build(), usual_task(name, context), samples, group)
    else:
        steps = nullcontext(plain_step(name, spec, samples, spec.tokenizer, group))
    with steps as step:
        for _ in range(MEMORY_STEPS):
            step()


def peak_of_steps(ours: bool, name: str, spec: JointSpec, images: int) -> float:
    """Measure the steps' memory in a new process, after a tiny model has loaded the libraries."""
    tiny = changed(replace(spec, feature_size=1), width=spec.config.heads, feed_forward=1)
    with join_process_group() as group:
        _take_steps(ours, name, tiny, 1, group)
        before = peak_gb(group.device)
        _take_steps(ours, name, spec, images, group)
        return peak_gb(group.device) - before


@contextmanager
def step_memory(name: str, spec: JointSpec, images: int, group: ProcessGroup) -> Iterator[Figures]:
    ours, baseline = (
        spawned(partial(peak_of_steps, side, name, spec, images)) for side in (True, False)
    )
    ratio = baseline / ours if ours else None  # A tiny shape may not raise the peak at all.
    yield {"peak_gb": ours, "baseline_peak_gb": baseline, "ratio": ratio}
