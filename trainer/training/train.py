"""A whole training: set up the run, take its stages in turn, export and score."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from paracap.data_shards.common.out_folder import claim_folder
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place
from paracap.trainer.artifacts.locations import RUN_RECORD, can_do
from paracap.trainer.artifacts.model_folder import load_model
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.distributed.lease import LEASE, lease
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.distributed.signals import SIGNALS, StoppedError, StopRequest
from paracap.trainer.distributed.watchdog import Watchdog, watching
from paracap.trainer.engine.checkpoints import Checkpoints
from paracap.trainer.engine.config import DeepSpeedSettings, check_compiling, load_settings
from paracap.trainer.engine.engine import prepare_deepspeed
from paracap.trainer.engine.torch_flags import repeatable_kernels
from paracap.trainer.evaluation.split_scores import (
    free_results_path,
    score_captioned,
    write_results,
)
from paracap.trainer.recipes.documents import flatten
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.text import load_tokenizer, save_tokenizer
from paracap.trainer.training.data.corpus import Corpus, unpacking
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.scene_shards import scene_shards
from paracap.trainer.training.data.text_stats import Text, TextStats, measure_text
from paracap.trainer.training.data.vocabulary import choose_tokenizer
from paracap.trainer.training.export import export
from paracap.trainer.training.loop import RunContext
from paracap.trainer.training.plan import StagePlan, plan_stages
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.tracking import Tracker
from paracap.trainer.training.stages import run_stages
from paracap.trainer.training.validation import SAMPLES_SHOWN, caption_on_all_ranks
from paracap.trainer.training.warm_start import check_features, fit_recipe

log = logging.getLogger(__name__)


def train(
    recipe: Recipe,
    inputs: Inputs,
    out: Path,
    config: str,
    group: ProcessGroup,
    stop: StopRequest | None = None,
    study: Path | None = None,
) -> dict[str, Any]:
    """Start or resume the run in `out`, and return its report. `study` is its study's folder."""
    run, stop = RunFolder(out), stop or StopRequest()
    # The watchdog ends first: rank 0 may wait for mlflow when the others have left.
    with ExitStack() as held, watching(group) as watchdog:
        held.enter_context(repeatable_kernels(recipe.running.deterministic))
        settings = group.on_main(lambda: load_settings(config, group.device))
        group.on_main(lambda: check_compiling(recipe, settings, group.device))
        group.gather(lambda: prepare_deepspeed(settings))
        machine = _announce(settings, group)
        first = group.locally(inputs.first_model)
        recipe = fit_recipe(recipe, first)
        data = group.on_main(lambda: _open_run(run, recipe, inputs, held))
        corpus = group.locally(lambda: inputs.corpus(recipe, data))
        group.on_main(lambda: check_features(first, recipe, corpus.dataset))
        text = _prepare_text(recipe, corpus, first, run, group)
        plans = _plan(recipe, text, run, group)
        checkpoints = Checkpoints(run.checkpoints, recipe.running.keep_checkpoints, group)
        context = RunContext(recipe, corpus.dataset, run, settings, checkpoints, group, stop)
        scores: dict[str, float] = {}
        group.on_main(
            lambda: held.enter_context(_tracked(context, machine, study, scores, watchdog))
        )
        watchdog.expect_moves(60 * recipe.running.hang_minutes)
        with stop.catching(SIGNALS):
            run_stages(plans, text, first, context)
        group.on_main(lambda: export(plans, run.model))
        report = _report(context)
        scores |= {f"final/{report['split']}/{k}": v for k, v in report["scores"].items()}
    return report


def _announce(settings: DeepSpeedSettings, group: ProcessGroup) -> dict[str, Any]:
    """Log the set-up, and return it."""
    precision = settings.precision
    log.info(f"Precision: {precision}.")
    log.info(
        f"DeepSpeed: ZeRO {settings.zero_stage} on {group.size} {group.device.type} rank(s) of "
        f"{torch.get_num_threads()} thread(s), from {settings.source}."
    )
    way = " autocast" if precision.autocast else ""
    return {"ranks": group.size, "ZeRO": settings.zero_stage, "precision": precision.name + way}


def _open_run(run: RunFolder, recipe: Recipe, inputs: Inputs, held: ExitStack) -> Place:
    """Check the inputs before the folder is touched, and the folder before any work."""
    found = inputs.check(recipe.running.report_split)
    held.enter_context(claim_folder(run.path, RUN_RECORD, LEASE))
    held.enter_context(lease(run.path))
    run.begin(recipe, found)
    if inputs.data is not None:
        return inputs.data
    data = scene_shards(run.scenes)
    Dataset(data).check_files(["train", "val", recipe.running.report_split])
    return data


def _prepare_text(
    recipe: Recipe, corpus: Corpus, first: TrainedModel | None, run: RunFolder, group: ProcessGroup
) -> Text:
    def settle() -> TextStats:
        if not run.record()["survey"]:
            tokenizer = choose_tokenizer(first, recipe, corpus)
            save_tokenizer(tokenizer, run.tokenizer)
            run.note(survey=asdict(measure_text(corpus, tokenizer)))
        return TextStats(**run.record()["survey"])

    survey = group.on_main(settle)
    tokenizer = group.locally(lambda: load_tokenizer(run.tokenizer))
    survey.report(tokenizer)
    return Text(corpus, tokenizer, survey)


def _plan(recipe: Recipe, text: Text, run: RunFolder, group: ProcessGroup) -> list[StagePlan]:
    counts_words = any(s.tasks.constraint or s.tasks.self_critical for s in recipe.stages)
    captions = unpacking(group.on_main(text.corpus.packed_captions) if counts_words else b"")

    def load_network(folder: Path) -> Any:
        return load_model(folder, group.device).network

    return group.locally(lambda: plan_stages(recipe, text, run.path, captions, load_network))


@contextmanager
def _tracked(
    context: RunContext,
    machine: dict[str, Any],
    study: Path | None,
    scores: dict[str, float],
    watchdog: Watchdog,
) -> Iterator[None]:
    """`scores` are read when the block ends."""
    parameters = flatten(context.recipe.model_dump(exclude={"running"}))
    parameters |= flatten(context.dataset.extractor, "extractor.")
    tags = {**machine, "data": context.dataset.full_name, "folder": context.run.path.resolve()}
    tracker, status = Tracker(context.run, parameters, tags, study), "FAILED"
    watchdog.last_words.append(lambda: tracker.close("FAILED", {}))
    try:
        yield
        status = "FINISHED"
    except (StoppedError, KeyboardInterrupt):
        status = "KILLED"
        raise
    finally:
        tracker.close(status, scores)


def _report(context: RunContext) -> dict[str, Any]:
    run, group, name = context.run, context.group, context.recipe.running.report_split
    dataset = context.dataset
    model = group.locally(lambda: load_model(run.model, group.device))
    report = {"run": str(run.path), "data": dataset.name, "split": name}
    if not can_do(model.tasks, "caption"):
        return {**report, "scores": {}, "samples": []}
    images = caption_on_all_ranks(model, dataset.split(name), model.decoding, group)
    scores = group.on_main(lambda: score_captioned(images, by_character=True).values)
    group.on_main(lambda: write_results(images, free_results_path(images, run.path, name)))
    samples = [asdict(image) for image in images[:SAMPLES_SHOWN]]
    return {**report, "images": len(images), "scores": scores, "samples": samples}
