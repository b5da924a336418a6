"""What a training would take, worked out without building a model: stages, steps and memory."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from paracap.data_shards.common.devices import choose_device
from paracap.trainer.engine.config import check_compiling
from paracap.trainer.models.protocols import Model
from paracap.trainer.models.shared.size import joint_size
from paracap.trainer.recipes.schema import Recipe, Stage
from paracap.trainer.tasks import TASKS
from paracap.trainer.training.data.bridging import check_bridge_inputs
from paracap.trainer.training.data.corpus import COUNTED, Corpus, paired_splits, unpacking
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.leaks import Leaks, leaking_sets, report_leaking_sets
from paracap.trainer.training.data.own_shards import (
    extractor_without_data,
    read_own_captions,
    shard_for_dry_run,
)
from paracap.trainer.training.data.own_text import read_own_text, shard_text_for_dry_run
from paracap.trainer.training.data.scene_shards import scene_shards
from paracap.trainer.training.data.text_stats import TrainingText, measure_text
from paracap.trainer.training.data.vocabulary import choose_tokenizer
from paracap.trainer.training.plan import plan_stages
from paracap.trainer.training.planning.amounts import Amounts
from paracap.trainer.training.planning.choice import (
    Hardware,
    choose_setup,
    given_setup,
    lightest_setup,
    room,
)
from paracap.trainer.training.planning.gpus import parse_gpu
from paracap.trainer.training.planning.memory import Job, Memory
from paracap.trainer.training.planning.setup import warn_of_small_batches
from paracap.trainer.training.planning.sizing import StartConfig, model_size
from paracap.trainer.training.warm_start import (
    check_features,
    check_pretrained_recipe,
    fit_to_start,
    model_spec,
)

log = logging.getLogger(__name__)

EpochSteps = dict[str, int]  # By the stage's name.


def dry_run(
    recipe: Recipe, inputs: Inputs, config: str | None, ranks: int, gpu: str | None = None
) -> dict[str, Any]:
    """Plan for this machine, or for `ranks` GPUs of the kind `gpu`."""
    if stated := parse_gpu(gpu) if gpu else None:
        hardware = Hardware(stated, stated.memory, math.inf)
    else:
        hardware = Hardware.here(choose_device(None), ranks)
    start = StartConfig.read(inputs.start) if inputs.start else None
    inputs = inputs.for_recipe(recipe)
    if start and start.base:
        job, epochs = _from_config(recipe, inputs, start, ranks, hardware)
    else:
        job, epochs = _from_data(recipe, inputs, ranks, hardware)
    setup = given_setup(job, config, hardware) if config else choose_setup(job, None, hardware)
    check_compiling(job.recipe.running, setup.settings, hardware.device)
    warn_of_small_batches(job, hardware.device.type)
    lightest = lightest_setup(job, hardware)
    memories = zip(job.stages, setup.memories(job), strict=True)
    return {
        "ranks": ranks,
        "zero": setup.settings.zero_stage,
        "precision": setup.settings.precision.name,
        "config": str(setup),
        "room_per_rank": round(room(hardware.memory)),
        "fits": setup.fits(job, hardware),
        "lightest_config": str(lightest) if lightest else None,
        "stages": [_stage(job, stage, epochs[stage.name], memory) for stage, memory in memories],
    }


def _from_config(
    recipe: Recipe, inputs: Inputs, start: StartConfig, ranks: int, hardware: Hardware
) -> tuple[Job, EpochSteps]:
    """Plan for a pretrained model, of which nothing but the config is read or downloaded."""
    check_pretrained_recipe(recipe)
    if not inputs.data:
        log.info("Without --data, the plan is for 6,000 pictures with five captions each.")
    captions = read_own_captions(inputs)
    replace(inputs, start=None).check(recipe.running.report_split)
    amounts = Amounts.of(captions.values(), inputs.given_shards(), COUNTED)
    job = Job(
        recipe,
        model_size(recipe, start, amounts),
        amounts,
        bool(inputs.text),
        ranks,
        hardware.memory,
        hardware.is_gpu,
    )
    sets, epochs = sum(len(corpus.split("train")) for corpus in inputs.corpora()), {}
    sets += sum(
        one.split == "train" for own in read_own_text(inputs).values() for one in own.images
    )
    for stage in job.stages:
        name, task = next(iter(job.tasks_of(stage).items()))
        corpus = "captions" if TASKS.load(name).reads_pictures else task.corpus
        samples = amounts.train * (corpus != "text") + sets * (corpus != "captions")
        epochs[stage.name] = max(math.ceil(samples / task.batch), 1)
    return job, epochs


def _from_data(
    recipe: Recipe, inputs: Inputs, ranks: int, hardware: Hardware
) -> tuple[Job, EpochSteps]:
    """Plan for the papers' model, whose size depends on the data's words and features."""
    captions = read_own_captions(inputs)
    inputs.check(recipe.running.report_split)
    recipe, first = fit_to_start(recipe, inputs, inputs.first_model())
    if recipe.has_bridge:
        check_bridge_inputs(recipe, inputs, first)
    with TemporaryDirectory() as scratch:
        places = shard_for_dry_run(captions, inputs, recipe, first, Path(scratch))
        inputs = shard_text_for_dry_run(inputs, recipe, first, Path(scratch))
        if places or inputs.trains_on_data:
            data = inputs.mixture(places or [scene_shards(Path(scratch))])
            check_features(first, recipe, data.first)
        else:
            data = inputs.mixture([], extractor_without_data(inputs, recipe, first))
        corpora, paired = inputs.corpora(), paired_splits(data.datasets, recipe)
        leaks = Leaks({}, leaking_sets(data.datasets, corpora, paired))
        report_leaking_sets(corpora, leaks.sets, bool(paired))
        corpus = Corpus(data, recipe.data, corpora, leaks, inputs.trains_on_data)
        corpus.announce()
        tokenizer = choose_tokenizer(first, recipe, corpus)
        text = TrainingText(corpus, tokenizer, measure_text(corpus, tokenizer))
        text.stats.report(tokenizer)
        spec = model_spec(recipe, first, text)
        # Steps do not depend on the frequency tables, so one made-up image will do for them.
        plans = plan_stages(
            recipe, spec, text, Path(scratch), unpacking(b'["a"]'), _no_network, inputs.start
        )
        texts = (one for split in corpus.pictured + corpus.extra for one in split.texts(COUNTED))
        amounts = Amounts.of([], data).with_largest(sample.captions for sample in texts)
    bridge = getattr(plans[-1].model.spec, "bridge", None)
    shape = len(tokenizer), data.extractor["feature_size"], amounts.regions
    size = joint_size(recipe.model, *shape, bridge and replace(bridge, statistics=None))
    stages = [plan.stage.with_tasks([task.name for task in plan.tasks]) for plan in plans]
    job = Job(
        recipe.model_copy(update={"stages": stages}),
        size,
        amounts,
        True,
        ranks,
        hardware.memory,
        hardware.is_gpu,
    )
    return job, {plan.stage.name: plan.epoch_steps for plan in plans}


def _no_network(folder: Path) -> Model:
    raise AssertionError("A dry run loads no model.")


def _stage(job: Job, stage: Stage, epoch_steps: int, memory: Memory) -> dict[str, Any]:
    return {
        "name": stage.name,
        "batches": {name: task.batch for name, task in job.tasks_of(stage).items()},
        "steps": stage.steps(epoch_steps),
        "steps_per_epoch": epoch_steps,
        "passes": memory.passes,
        "parameters": memory.trained,
        "bytes_per_rank": {**memory.parts, "total": memory.total},
        "offloaded": list(memory.offloaded),
    }
