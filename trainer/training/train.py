"""A whole training: set up the run, take its stages in turn, export and score."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from paracap.data_shards.common.allocator import returning_freed_memory
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.distributed.signals import SIGNALS, StopRequest
from paracap.trainer.distributed.watchdog import watching
from paracap.trainer.engine.checkpoints import Checkpoints
from paracap.trainer.engine.config import (
    DeepSpeedSettings,
)
from paracap.trainer.engine.engine import prepare_deepspeed
from paracap.trainer.engine.partitioning import ModelBuilder
from paracap.trainer.engine.torch_flags import repeatable_kernels
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.context import RunContext
from paracap.trainer.training.data.corpus import unpacking
from paracap.trainer.training.data.inputs import Inputs, require_unchanged
from paracap.trainer.training.data.own_shards import (
    read_own_captions,
)
from paracap.trainer.training.data.own_text import read_own_text
from paracap.trainer.training.data.text_stats import TrainingText
from paracap.trainer.training.export import export, exported_stage
from paracap.trainer.training.lengthening import lengthen, with_lengths
from paracap.trainer.training.plan import StagePlan, as_planned, plan_stages
from paracap.trainer.training.planning.setup import settle_setup
from paracap.trainer.training.records.console_log import recording_console
from paracap.trainer.training.records.labels import Labels
from paracap.trainer.training.records.launches import describe_launch
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.report import final_report, note_scores, validation_progress
from paracap.trainer.training.stages import run_stages, validate_start
from paracap.trainer.training.start_up import (
    check_and_claim,
    open_data,
    prepare_text,
    shard_own_files,
)
from paracap.trainer.training.tracked import tracked
from paracap.trainer.training.warm_start import fit_to_start, model_spec

log = logging.getLogger(__name__)


def train(
    recipe: Recipe,
    inputs: Inputs,
    out: Path,
    config: str | None,
    group: ProcessGroup,
    stop: StopRequest | None = None,
    study: Path | None = None,
    labels: Labels | None = None,
) -> dict[str, Any]:
    """Start or resume the run in `out`, and return its report.

    `config` names the DeepSpeed config, and `study` the folder of the study that the run is in.
    """
    run, stop, running = RunFolder(out), stop or StopRequest(), recipe.running
    # The watchdog ends first: rank 0 may wait for mlflow when the others have left.
    with ExitStack() as held, watching(group) as watchdog:
        console = held.enter_context(recording_console(group.rank))
        watchdog.on_verdict.append(console.write)
        held.enter_context(repeatable_kernels(running.deterministic))
        inputs = inputs.for_recipe(recipe)
        captions = group.locally(lambda: read_own_captions(inputs))
        texts = group.locally(lambda: read_own_text(inputs))
        job, setup = settle_setup(recipe, inputs, captions.values(), config, group)
        recipe, settings = setup.applied(recipe), setup.settings
        running = recipe.running
        if settings.zero_stage == 3:  # Its gathered weights would leave the heap full of holes.
            held.enter_context(returning_freed_memory())
        group.gather(lambda: prepare_deepspeed(settings))
        _announce(settings, group)
        start = group.locally(inputs.first_model)
        recipe, first = group.locally(lambda: fit_to_start(recipe, inputs, start))
        job = replace(job, recipe=recipe)
        found = group.on_main(
            lambda: check_and_claim(run, job, inputs, captions, first, settings, group, held)
        )
        inputs, places, own = shard_own_files(captions, texts, inputs, recipe, first, run, group)
        # A study averages its trials, so all must have had the same schedule.
        recipe = group.on_main(lambda: run.begin(recipe, found | own, may_lengthen=not study))
        console.open(run.console)
        data = open_data(recipe, inputs, places, first, run, group)
        text = prepare_text(recipe, data, inputs, first, run, group)
        group.locally(lambda: require_unchanged(found | own, data, text.corpus.corpora))
        builder = ModelBuilder(settings, group, running.frozen_weights)
        plans = _plan(recipe, start, first, text, run, builder)
        plans = with_lengths(plans, group.on_main(lambda: lengthen(run, recipe, plans)))
        main = exported_stage(plans)
        checkpoints = Checkpoints(run.checkpoints, running.keep_checkpoints, group)
        context = RunContext(recipe.seed, running, data, run, builder, checkpoints, stop, watchdog)
        launch = describe_launch(settings, plans, data.datasets, text.corpus.corpora, group)
        planned = as_planned(recipe, plans)
        tracking = tracked(planned, launch, labels or Labels(), study, console, context)
        group.on_main(lambda: held.enter_context(tracking))
        watchdog.expect_moves(60 * running.hang_minutes)
        if start and main.model.spec.innate_abilities:
            validate_start(plans, main, start, context)
        with stop.catching(SIGNALS):
            run_stages(plans, start, context)
        with watchdog.long_call():
            group.on_main(lambda: export(plans, start, run))
        report = final_report(text.corpus, context) | group.on_main(
            lambda: validation_progress(main, run)
        )
        group.on_main(lambda: note_scores(report, main, run, console))
    return report


def _announce(settings: DeepSpeedSettings, group: ProcessGroup) -> None:
    log.info(f"Precision: {settings.precision}.")
    log.info(
        f"DeepSpeed: ZeRO {settings.zero_stage} on {group.size} {group.device.type} rank(s) of "
        f"{torch.get_num_threads()} thread(s), from {settings.source}."
    )


def _plan(
    recipe: Recipe,
    start: Path | None,
    first: ModelInfo | None,
    text: TrainingText,
    run: RunFolder,
    builder: ModelBuilder,
) -> list[StagePlan]:
    group = builder.group
    tasks = [task for stage in recipe.stages for task in stage.tasks.chosen().values()]
    counts_words = any(task.counts_words for task in tasks)
    captions = unpacking(group.on_main(text.corpus.packed_captions) if counts_words else b"")
    spec = group.locally(lambda: model_spec(recipe, first, text))
    return group.locally(
        lambda: plan_stages(recipe, spec, text, run.path, captions, builder.hold, start)
    )
