"""Listing the checks, and running each whatever became of those before it."""

import gc
import logging
import traceback
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from paracap.trainer.bench.checks import passes
from paracap.trainer.bench.checks.cases import (
    CPU,
    Case,
    MismatchError,
    pretrained_case,
    shared_case,
)
from paracap.trainer.bench.random_models import SMOLVLM_256M, TINY
from paracap.trainer.bench.scratch import scratch_folder
from paracap.trainer.bench.workloads import BASE, random_data
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.precision import Precision, fast_types

log = logging.getLogger(__name__)

Checks = Iterator[tuple[str, Callable[[], str]]]
_TASKS = ("caption", "constraint", "paraphrase", "reconstruction", "bridge", "self_critical")
_DECODERS = ("transformer", "att2in", "updown")
_ENGINES = (
    *((f"zero{stage}", "fp32", False) for stage in range(4)),
    *((f"zero{stage}", name, True) for stage in (0, 2, 3) for name in ("bf16", "fp16")),
    ("zero2", "bf16", False),
    ("zero3_offload", "fp32", False),
)
_FULL_BATCHES = 256, 32  # Of the 6+6 model and of the pretrained one, on a GPU of 40 GB or more.


def _without_deepspeed(device: torch.device, types: list[str], tiny: Callable[[], Case]) -> Checks:
    for decoder in _DECODERS:
        for task in _TASKS:
            yield (
                f"{task}, {decoder}",
                partial(passes.check_gradient, shared_case(task, decoder), device),
            )
        case = shared_case("caption", decoder)
        for name in types:
            yield f"{name}, {decoder}", partial(passes.check_gradient, case, device, name)
        yield f"searches, {decoder}", partial(passes.check_searches, case, device)
    yield "extraction", partial(passes.check_extraction, Path("backbone"), device)
    yield "pretrained", lambda: passes.check_gradient(tiny(), device)
    for name in types:
        yield (
            f"{name}, pretrained",
            partial(lambda kind: passes.check_gradient(tiny(), device, kind), name),
        )
    yield "searches, pretrained", lambda: passes.check_searches(tiny(), device)
    yield "compiled", partial(passes.check_gradient, shared_case("caption"), device, compiled=True)


def _with_deepspeed(group: ProcessGroup, types: list[str], tiny: Callable[[], Case]) -> Checks:
    from paracap.trainer.bench.checks import engines

    case, fp32 = shared_case("caption"), Precision("fp32", False, "")
    for config, name, autocast in _ENGINES:
        if name in ("fp32", *types):
            way = "" if name == "fp32" else " autocast" if autocast else " weights"
            precision = Precision(name, autocast, "")
            yield (
                f"{config}, {name}{way}",
                partial(engines.check_updates, case, config, precision, group),
            )
    yield "zero3, pretrained", lambda: engines.check_updates(tiny(), "zero3", fp32, group)
    yield "resume", partial(engines.check_resume, case, Path(), group)


def _whole_training(group: ProcessGroup) -> str:
    from paracap.trainer.recipes import load_recipe
    from paracap.trainer.training.data.inputs import Inputs
    from paracap.trainer.training.data.scene_shards import scene_shards
    from paracap.trainer.training.records.run_folder import RunFolder
    from paracap.trainer.training.train import train

    stages = """stages=[
        {name: caption, epochs: 30, tasks: {caption: {}}, validation: {every_steps: 30},
         optimizer: {name: muon, learning_rate: 5e-3}},
        {name: reward, max_steps: 2, tasks: {self_critical: {reference_weight: 0.08}},
         optimizer: {name: muon}, validation: {monitor: CIDEr}}]"""
    data = scene_shards(Path("scenes"), {"train": 16, "val": 20, "test": 2})
    recipe = load_recipe("scenes", [stages, "running.log_every_steps=1"])
    train(recipe, Inputs(data), Path("run"), None, group)
    lines = RunFolder(Path("run")).metric_lines()
    if skipped := [line["stage"] for line in lines if "skipped_steps" in line]:
        raise MismatchError(f"{len(skipped)} steps were not finite, from stage {skipped[0]} on")
    first, *_, last = (line["loss"] for line in lines if line["stage"] == "caption")
    if not last < 0.7 * first:
        raise MismatchError(f"the loss went only from {first:.2f} to {last:.2f}")
    return f"the loss fell from {first:.2f} to {last:.2f}"


def _speeds(group: ProcessGroup) -> Checks:
    from paracap.trainer.bench.checks.engines import measure_step

    device, (many, few) = group.device, (2, 1)
    if device.type == "cuda":
        share = min(torch.cuda.get_device_properties(device).total_memory / 40e9, 1)
        many, few = (max(int(batch * share), 1) for batch in _FULL_BATCHES)
    yield (
        "speed, 6+6 layers",
        lambda: measure_step(Case(BASE, random_data(BASE, many)[0], "caption", {}), group),
    )
    large = partial(pretrained_case, SMOLVLM_256M, few, Path("large"), device)
    yield "speed, SmolVLM-256M's size", lambda: measure_step(large(), group)


def run_checks(group: ProcessGroup) -> list[dict[str, str]]:
    """Return each check's name, its status (ok, failed or left out) and what it found."""
    # A CPU emulates both types, and so can test these checks.
    types = list(fast_types(group.device)[0] if group.device.type == "cuda" else ("bf16", "fp16"))
    tiny = cache(partial(pretrained_case, TINY, 3, Path("tiny"), CPU))
    parts: list[tuple[str, tuple[str, ...], Checks]] = [
        ("passes", (), _without_deepspeed(group.device, types, tiny)),
        ("ZeRO, a resume", ("deepspeed",), _with_deepspeed(group, types, tiny)),
        (
            "a whole training",
            ("deepspeed", "mlflow"),
            iter([("a whole training", partial(_whole_training, group))]),
        ),
        ("speed", ("deepspeed",), _speeds(group)),
    ]
    rows = []
    with scratch_folder():
        for part, needed, checks in parts:
            if missing := [name for name in needed if not find_spec(name)]:
                rows.append((part, "left out", f"it needs {' and '.join(missing)}"))
            elif (loaded := _attempt(part, partial(_load, needed)))[0] != "ok":
                rows.append((part, *loaded))
            else:
                rows += [(name, *_attempt(name, check)) for name, check in checks]
                gc.collect()
    return [dict(zip(("check", "status", "result"), row, strict=True)) for row in rows]


def _load(libraries: tuple[str, ...]) -> str:
    """mlflow is imported by the training, once it has turned mlflow's telemetry off."""
    if "deepspeed" in libraries:
        import_module(f"{__package__}.engines")
    return ""


def _attempt(name: str, check: Callable[[], str]) -> tuple[str, str]:
    log.info(f"Checking {name}.")
    try:
        return "ok", check()
    except MismatchError as error:
        return "failed", str(error)
    except Exception as error:  # Finding what nobody foresaw is the purpose here.
        log.warning(traceback.format_exc())
        return "failed", f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
