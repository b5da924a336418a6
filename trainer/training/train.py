"""A whole training: set up the run, take its stages in turn, export and score."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from data_shards.dataset import Dataset
from data_shards.out_folder import claim_folder
from data_shards.storage import Place
from data_shards.tokenizers import load_tokenizer, save_tokenizer
from trainer.inference.evaluation import free_results_path, score_captioned, write_results
from trainer.inference.locations import RUN_RECORD, can_do
from trainer.inference.model_folder import load_model
from trainer.inference.trained_model import TrainedModel
from trainer.recipes.documents import flatten
from trainer.recipes.schema import Recipe
from trainer.training.adaptation import check_features, fit_recipe
from trainer.training.checkpoints import Checkpoints
from trainer.training.corpus import Corpus, unpacking
from trainer.training.ds_config import DeepSpeedSettings, check_compiling, load_settings
from trainer.training.engine import prepare_deepspeed
from trainer.training.export import export
from trainer.training.inputs import Inputs
from trainer.training.kernels import repeatable_kernels
from trainer.training.lease import LEASE, lease
from trainer.training.loop import Surroundings
from trainer.training.plan import StagePlan, plan_stages
from trainer.training.run_folder import RunFolder
from trainer.training.scene_shards import scene_shards
from trainer.training.signals import SIGNALS, StoppedError, StopRequest
from trainer.training.stages import run_stages
from trainer.training.survey import Survey, Text, take_survey
from trainer.training.tracking import Tracker
from trainer.training.validation import SAMPLES_SHOWN, caption_on_all_ranks
from trainer.training.vocabulary import choose_tokenizer
from trainer.training.watchdog import Watchdog, watching
from trainer.training.world import World

log = logging.getLogger(__name__)


def train(
    recipe: Recipe,
    inputs: Inputs,
    out: Path,
    config: str,
    world: World,
    stop: StopRequest | None = None,
    study: Path | None = None,
) -> dict[str, Any]:
    """Start or resume the run in `out`, and return its report. `study` is its study's folder."""
    run, stop = RunFolder(out), stop or StopRequest()
    # The watchdog ends first: rank 0 may wait for mlflow when the others have left.
    with ExitStack() as held, watching(world) as watchdog:
        held.enter_context(repeatable_kernels(recipe.running.deterministic))
        settings = world.on_main(lambda: load_settings(config, world.device))
        world.on_main(lambda: check_compiling(recipe, settings, world.device))
        world.gather(lambda: prepare_deepspeed(settings))
        machine = _announce(settings, world)
        first = world.locally(inputs.first_model)
        recipe = fit_recipe(recipe, first)
        data = world.on_main(lambda: _open_run(run, recipe, inputs, held))
        corpus = world.locally(lambda: inputs.corpus(recipe, data))
        world.on_main(lambda: check_features(first, recipe, corpus.dataset))
        text = _prepare_text(recipe, corpus, first, run, world)
        plans = _plan(recipe, text, run, world)
        checkpoints = Checkpoints(run.checkpoints, recipe.running.keep_checkpoints, world)
        around = Surroundings(recipe, corpus.dataset, run, settings, checkpoints, world, stop)
        scores: dict[str, float] = {}
        world.on_main(
            lambda: held.enter_context(_tracked(around, machine, study, scores, watchdog))
        )
        watchdog.expect_moves(60 * recipe.running.hang_minutes)
        with stop.catching(SIGNALS):
            run_stages(plans, text, first, around)
        world.on_main(lambda: export(plans, run.model))
        report = _report(around)
        scores |= {f"final/{report['split']}/{k}": v for k, v in report["scores"].items()}
    return report


def _announce(settings: DeepSpeedSettings, world: World) -> dict[str, Any]:
    """Log the set-up, and return it."""
    precision = settings.precision
    log.info(f"Precision: {precision}.")
    log.info(
        f"DeepSpeed: ZeRO {settings.zero_stage} on {world.size} {world.device.type} rank(s) of "
        f"{torch.get_num_threads()} thread(s), from {settings.source}."
    )
    way = " autocast" if precision.autocast else ""
    return {"ranks": world.size, "ZeRO": settings.zero_stage, "precision": precision.name + way}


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
    recipe: Recipe, corpus: Corpus, first: TrainedModel | None, run: RunFolder, world: World
) -> Text:
    def settle() -> Survey:
        if not run.record()["survey"]:
            tokenizer = choose_tokenizer(first, recipe, corpus)
            save_tokenizer(tokenizer, run.tokenizer)
            run.note(survey=asdict(take_survey(corpus, tokenizer)))
        return Survey(**run.record()["survey"])

    survey = world.on_main(settle)
    tokenizer = world.locally(lambda: load_tokenizer(run.tokenizer))
    survey.report(tokenizer)
    return Text(corpus, tokenizer, survey)


def _plan(recipe: Recipe, text: Text, run: RunFolder, world: World) -> list[StagePlan]:
    counts_words = any(s.tasks.constraint or s.tasks.self_critical for s in recipe.stages)
    captions = unpacking(world.on_main(text.corpus.packed_captions) if counts_words else b"")

    def load_network(folder: Path) -> Any:
        return load_model(folder, world.device).network

    return world.locally(lambda: plan_stages(recipe, text, run.path, captions, load_network))


@contextmanager
def _tracked(
    around: Surroundings,
    machine: dict[str, Any],
    study: Path | None,
    scores: dict[str, float],
    watchdog: Watchdog,
) -> Iterator[None]:
    """`scores` are read when the block ends."""
    parameters = flatten(around.recipe.model_dump(exclude={"running"}))
    parameters |= flatten(around.dataset.extractor, "extractor.")
    tags = {**machine, "data": around.dataset.full_name, "folder": around.run.path.resolve()}
    tracker, status = Tracker(around.run, parameters, tags, study), "FAILED"
    watchdog.last_words.append(lambda: tracker.close("FAILED", {}))
    try:
        yield
        status = "FINISHED"
    except (StoppedError, KeyboardInterrupt):
        status = "KILLED"
        raise
    finally:
        tracker.close(status, scores)


def _report(around: Surroundings) -> dict[str, Any]:
    run, world, name = around.run, around.world, around.recipe.running.report_split
    dataset = around.dataset
    model = world.locally(lambda: load_model(run.model, world.device))
    report = {"run": str(run.path), "data": dataset.name, "split": name}
    if not can_do(model.tasks, "caption"):
        return {**report, "scores": {}, "samples": []}
    images = caption_on_all_ranks(model, dataset.split(name), model.decoding, world)
    scores = world.on_main(lambda: score_captioned(images, by_character=True).values)
    world.on_main(lambda: write_results(images, free_results_path(images, run.path, name)))
    samples = [asdict(image) for image in images[:SAMPLES_SHOWN]]
    return {**report, "images": len(images), "scores": scores, "samples": samples}
