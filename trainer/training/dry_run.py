"""What a training would take, worked out without training: stages, steps, parameters, memory."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.common.devices import choose_device
from paracap.data_shards.format.records import Sample
from paracap.trainer.engine.config import (
    DeepSpeedSettings,
    check_compiling,
    default_config,
    load_settings,
)
from paracap.trainer.engine.engine import trained_weights
from paracap.trainer.models.protocols import Model
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.tasks.base import Task
from paracap.trainer.training.data.corpus import Corpus, unpacking
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.leaks import Leaks, leaking_sets, report_leaking_sets
from paracap.trainer.training.data.own_shards import read_own_captions, shard_for_dry_run
from paracap.trainer.training.data.scene_shards import scene_shards
from paracap.trainer.training.data.text_stats import TrainingText, measure_text
from paracap.trainer.training.data.vocabulary import choose_tokenizer
from paracap.trainer.training.plan import StagePlan, plan_stages
from paracap.trainer.training.warm_start import check_features, fit_to_start, model_spec

PROBED_SAMPLES = 4


def dry_run(recipe: Recipe, inputs: Inputs, config: str | None, ranks: int) -> dict[str, Any]:
    device = choose_device(None)
    settings = load_settings(config or default_config(ranks), device)
    check_compiling(recipe.running, settings, device)
    captions = read_own_captions(inputs)
    inputs.check(recipe.running.report_split)
    recipe, first = fit_to_start(recipe, inputs, inputs.first_model())
    with TemporaryDirectory() as scratch:
        places = shard_for_dry_run(captions, inputs, recipe, first, Path(scratch))
        data, corpora = inputs.mixture(places or [scene_shards(Path(scratch))]), inputs.corpora()
        check_features(first, recipe, data.first)
        leaks = Leaks({}, leaking_sets(data.datasets, corpora))
        report_leaking_sets(corpora, leaks.sets)
        corpus = Corpus(data, recipe.data, corpora, leaks)
        corpus.announce()
        tokenizer = choose_tokenizer(first, recipe, corpus)
        text = TrainingText(corpus, tokenizer, measure_text(corpus, tokenizer))
        text.stats.report(tokenizer)
        spec = model_spec(recipe, first, tokenizer, data.extractor)
        # Sizes do not depend on the frequency tables, so one made-up image will do for them.
        counted = unpacking(b'["a"]')
        plans = plan_stages(recipe, spec, text, Path(scratch), counted, lambda _: spec.build())
        model = spec.build()
        if recipe.running.activation_checkpointing:
            model.enable_recomputation()
        stages = [_stage(plan, model, settings, ranks) for plan in plans]
    setup = {"ranks": ranks, "zero": settings.zero_stage, "precision": settings.precision.name}
    return {**setup, "stages": stages}


def _stage(
    plan: StagePlan, model: Model, settings: DeepSpeedSettings, ranks: int
) -> dict[str, Any]:
    total = sum(weight.numel() for weight in model.parameters())
    trained = sum(weight.numel() for weight in trained_weights(model, plan.tasks).values())
    passes = settings.micro_batches(plan.largest_batch, ranks)
    zero, precision = settings.zero_stage, settings.precision
    width = 4 if precision.name == "fp32" or precision.autocast else 2
    written = settings.written.get("zero_optimization", {})
    offloaded = {
        name: (written.get(f"offload_{key}") or {}).get("device") == "cpu"
        for name, key in (("weights", "param"), ("optimizer", "optimizer"))
    }
    masters = width == 2 or zero > 0  # In fp32, beside Adam's two moments.
    memory = {
        "weights": width * total // (ranks if zero == 3 else 1),
        "gradients": width * trained // (ranks if zero >= 2 else 1),
        "optimizer": (12 if masters else 8) * trained // (ranks if zero else 1),
        "activations": _activations(plan, model, ranks * passes),
        "copies": 4 * total * bool(plan.text_encoder),  # A frozen text encoder is never split.
    }
    return {
        "name": plan.stage.name,
        "batches": {stream.task.name: stream.batch for stream in plan.streams},
        "steps": plan.steps,
        "steps_per_epoch": plan.epoch_steps,
        "passes": passes,
        "parameters": trained,
        "bytes_per_rank": {**memory, "total": sum(memory.values())},
        "offloaded": [name for name, is_off in offloaded.items() if is_off],
    }


def _activations(plan: StagePlan, model: Model, shares: int) -> int:
    """Measure what a pass keeps for its backward pass on a few samples, in fp32, and scale it."""
    total = 0.0
    for stream in plan.streams:
        task, wanted = stream.task, -(-min(stream.batch, len(stream.split)) // shares)
        few = min(wanted, PROBED_SAMPLES)
        samples = list(stream.split.stored(range(few), task.reads_pictures))
        once, twice = (_kept_bytes(model, task, samples * times) for times in (1, 2))
        total += once + (twice - once) * (wanted - few) / few
    return round(total)


def _kept_bytes(model: Model, task: Task, samples: list[Sample]) -> int:
    kept: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        task.losses(model, task.prepare(samples, 0))
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    return sum(kept[address].untyped_storage().nbytes() for address in kept.keys() - weights)
