"""What a training would take, worked out without training: stages, steps, parameters, memory."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.common.devices import choose_device
from paracap.trainer.engine.config import DeepSpeedSettings, check_compiling, load_settings
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.recomputation import recompute_blocks
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.corpus import unpacking
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.scene_shards import scene_shards
from paracap.trainer.training.data.text_stats import Text, measure_text
from paracap.trainer.training.data.vocabulary import choose_tokenizer
from paracap.trainer.training.plan import StagePlan, architecture, plan_stages
from paracap.trainer.training.warm_start import check_features, fit_recipe

log = logging.getLogger(__name__)

PROBED_SAMPLES = 4


def forecast(recipe: Recipe, inputs: Inputs, config: str, ranks: int) -> dict[str, Any]:
    device = choose_device(None)
    settings = load_settings(config, device)
    check_compiling(recipe, settings, device)
    inputs.check(recipe.running.report_split)
    first = inputs.first_model()
    recipe = fit_recipe(recipe, first)
    with TemporaryDirectory() as scratch:
        corpus = inputs.corpus(recipe, inputs.data or scene_shards(Path(scratch)))
        check_features(first, recipe, corpus.dataset)
        tokenizer = choose_tokenizer(first, recipe, corpus)
        text = Text(corpus, tokenizer, measure_text(corpus, tokenizer))
        text.survey.report(tokenizer)
        shape = architecture(recipe, text)
        # Sizes do not depend on the frequency tables, so one made-up image will do for them.
        captions = unpacking(b'["a"]')
        plans = plan_stages(recipe, text, Path(scratch), captions, lambda _: JointModel(shape))
        model = JointModel(shape)
        if recipe.running.activation_checkpointing:
            recompute_blocks(model)
        stages = [_stage(plan, model, settings, ranks) for plan in plans]
    setup = {"ranks": ranks, "zero": settings.zero_stage, "precision": settings.precision.name}
    return {**setup, "stages": stages}


def _stage(
    plan: StagePlan, model: JointModel, settings: DeepSpeedSettings, ranks: int
) -> dict[str, Any]:
    def size(*parts: str) -> int:
        return sum(p.numel() for part in parts for p in model.get_submodule(part).parameters())

    tasks = [stream.task for stream in plan.streams]
    trained = size(*{part for task in tasks for part in task.parts})
    passes = settings.micro_batches(plan.largest_batch, ranks)
    zero, precision = settings.zero_stage, settings.precision
    width = 4 if precision.name == "fp32" or precision.autocast else 2
    # ZeRO keeps master weights beside Adam's two moments; at fp32, 1 and 2 use the weights.
    written = settings.written.get("zero_optimization", {})
    offloaded = {
        name: (written.get(f"offload_{key}") or {}).get("device") == "cpu"
        for name, key in (("weights", "param"), ("optimizer", "optimizer"))
    }
    masters = width == 2 or zero == 3 or offloaded["optimizer"]
    memory = {
        "weights": width * trained // (ranks if zero == 3 else 1),
        "gradients": width * trained // (ranks if zero >= 2 else 1),
        "optimizer": (12 if masters else 8) * trained // (ranks if zero else 1),
        "activations": _activations(plan, model, ranks * passes),
        "copies": 4 * size("") * (2 if plan.text_encoder else 1)
        + width * size("decoder") * (zero == 3 and any(task.generates for task in tasks)),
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


def _activations(plan: StagePlan, model: JointModel, shares: int) -> int:
    """What a pass keeps for its backward pass, in fp32: measured on a few samples, and scaled."""
    total = 0.0
    for stream in plan.streams:
        task, wanted = stream.task, -(-min(stream.batch, len(stream.split)) // shares)
        few = min(wanted, PROBED_SAMPLES)
        samples = list(stream.split.stored(range(few), task.reads_pictures))
        once, twice = (_kept_bytes(model, task, samples * times) for times in (1, 2))
        total += once + (twice - once) * (wanted - few) / few
    return round(total)


def _kept_bytes(model: JointModel, task: Any, samples: list[Any]) -> int:
    kept: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        task.losses(model, task.prepare(samples, 0), model)
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    return sum(kept[address].untyped_storage().nbytes() for address in kept.keys() - weights)
