"""Checks that need DeepSpeed: its updates, a resume, and the speed of a whole step."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from paracap.trainer.bench.checks.cases import CPU, Case, MismatchError, require_close
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.config import load_settings
from paracap.trainer.engine.engine import Engine, prepare_deepspeed, trained_weights
from paracap.trainer.engine.partitioning import ModelBuilder
from paracap.trainer.engine.precision import Precision
from paracap.trainer.engine.speed import matmul_speed
from paracap.trainer.recipes.schema import OptimizerSettings, RunningSettings

STEPS = 6
_OPTIMIZER = OptimizerSettings(name="adam", learning_rate=1e-2)
_MUON = OptimizerSettings(name="muon", learning_rate=_OPTIMIZER.learning_rate)
Step = Callable[[], float]  # It returns the loss before its update.


@contextmanager
def _training(
    case: Case,
    config: str,
    precision: Precision | None,
    group: ProcessGroup,
    optimizer: OptimizerSettings = _OPTIMIZER,
) -> Iterator[tuple[Engine, Step, float]]:
    """Yield an engine, its step on one batch, and the operations of that step."""
    settings = load_settings(config, group.device)
    # From the usual loss scale, fp16 would skip its first steps.
    written = settings.written | {"fp16": {"initial_scale_power": 8}}
    settings = replace(settings, written=written, precision=precision or settings.precision)
    prepare_deepspeed(settings)
    group.seed(0)
    model, task = (
        ModelBuilder(settings, group, "auto").for_training(case.spec),
        case.task(group.device),
    )
    batch = task.prepare(case.samples, 0)
    operations = task.operations(model, batch)

    def step() -> float:
        sums = engine.step([[batch]], batch.counts, task.factors(0), optimizer.learning_rate)
        return sums[task.name] / batch.counts[task.name] if sums else torch.nan

    engine = Engine(model, [task], optimizer, settings, 1, group, RunningSettings())
    with closing(engine):
        yield engine, step, operations


def _plain_losses(case: Case) -> list[float]:
    model, task, losses = case.model(CPU).train(), case.task(CPU), []
    batch, weights = task.prepare(case.samples, 0), list(trained_weights(model, [task]).values())
    optimizer = torch.optim.Adam(weights, _OPTIMIZER.learning_rate)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := task.losses(model, batch)[task.name] / batch.counts[task.name]).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def check_updates(case: Case, config: str, precision: Precision, group: ProcessGroup) -> str:
    """Compare how far the loss has fallen after each step with torch's own Adam on the CPU."""
    with _training(case, config, precision, group) as (_, step, _):
        found = torch.tensor([step() for _ in range(STEPS)])
    expected = torch.tensor(_plain_losses(case))
    return require_close(found - found[0], expected - expected[0], 0.05)


def check_resume(case: Case, folder: Path, group: ProcessGroup) -> str:
    """Train with Muon and save under ZeRO 2, and go on under ZeRO 3."""
    fp32, path = Precision("fp32", False, ""), folder / "checkpoint.safetensors"
    with _training(case, "zero2", fp32, group, _MUON) as (engine, step, _):
        step(), step()
        files, state = {path: engine.save(path)}, engine.state()
        expected = torch.tensor([step() for _ in range(STEPS)])
    with _training(case, "zero3", fp32, group, _MUON) as (engine, step, _):
        engine.load(files, state)
        return require_close(torch.tensor([step() for _ in range(STEPS)]), expected, 1e-3)


def measure_step(case: Case, group: ProcessGroup) -> str:
    """Time a step in the default precision. Each one waits for the device, to read its loss."""
    precision, seconds = load_settings("zero0", group.device).precision, []
    with _training(case, "zero0", None, group) as (_, step, operations):
        for _ in range(STEPS):
            start = time.perf_counter()
            if not math.isfinite(step()):
                raise MismatchError(f"the loss is not finite in {precision.name}")
            seconds.append(time.perf_counter() - start)
    usual, peak = sorted(seconds)[STEPS // 2], matmul_speed(group.device, precision.dtype)
    step_time = f"{usual:.3f} s for {len(case.samples)} photo(s) in {precision.name}"
    share = operations / usual / peak
    return f"{step_time}: {share:.0%} of the {peak / 1e12:.3g} TFLOP/s of a large matrix product"
