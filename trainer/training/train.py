"""A whole training: set up the run, take its stages in turn, export and score."""

import logging
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from data_shards.dataset import Dataset
from data_shards.files import claim_folder
from data_shards.storage import Place
from data_shards.tokenizers import load_tokenizer, save_tokenizer, train_tokenizer
from data_shards.tokenizers.base import Normalizer
from trainer.inference.evaluation import free_results_path, score_captioned, write_results
from trainer.inference.locations import RUN_RECORD, can_do
from trainer.inference.model_folder import load_model
from trainer.recipes.documents import flatten
from trainer.recipes.schema import Recipe
from trainer.training.checkpoints import Checkpoints
from trainer.training.corpus import Corpus, Survey, Text
from trainer.training.ds_config import DeepSpeedSettings, load_settings
from trainer.training.embedded import scene_shards
from trainer.training.engine import prepare_deepspeed
from trainer.training.export import export
from trainer.training.loop import StoppedError, Surroundings
from trainer.training.plan import plan_stages
from trainer.training.run_folder import RunFolder
from trainer.training.stages import run_stages
from trainer.training.tracking import Tracker
from trainer.training.validation import SAMPLES_SHOWN, caption_on_all_ranks
from trainer.training.world import World

log = logging.getLogger(__name__)


def train(
    recipe: Recipe, data: Place | None, out: Path, config: str, world: World
) -> dict[str, Any]:
    """Start or resume the run in `out`, on the scenes if there is no `data`. Returns its report."""
    settings = world.on_main(lambda: load_settings(config, world.device))
    world.gather(lambda: prepare_deepspeed(settings))
    machine = _announce(settings, world)
    run = RunFolder(out)
    with ExitStack() as held:
        data = world.on_main(lambda: _open_run(run, recipe, data, held))
        text = _prepare_text(recipe, data, run, world)
        plans = world.locally(lambda: plan_stages(recipe, text, out, world.device))
        checkpoints = Checkpoints(run.checkpoints, recipe.running.keep_checkpoints, machine, world)
        around = Surroundings(recipe, text.corpus.dataset, run, settings, checkpoints, world)
        parameters = flatten(recipe.model_dump(exclude={"running"}))
        parameters |= flatten(text.corpus.dataset.extractor, "extractor.")
        tags = {**machine, "data": text.corpus.dataset.full_name, "folder": out.resolve()}
        tracker = world.locally(lambda: Tracker(run, parameters, tags) if world.is_main else None)
        status, scores = "FAILED", {}
        try:
            run_stages(plans, text, around)
            world.on_main(lambda: export(plans, run.model))
            report = _report(around)
            status = "FINISHED"
            scores = {f"final/{report['split']}/{k}": v for k, v in report["scores"].items()}
        except (StoppedError, KeyboardInterrupt):
            status = "KILLED"
            raise
        finally:
            if tracker is not None:
                tracker.close(status, scores)
    return report


def _announce(settings: DeepSpeedSettings, world: World) -> dict[str, Any]:
    """Log the set-up, and return the part of it that a checkpoint depends on."""
    precision = settings.precision
    log.info(f"Precision: {precision}.")
    log.info(
        f"DeepSpeed: ZeRO {settings.zero_stage} on {world.size} {world.device.type} rank(s) of "
        f"{torch.get_num_threads()} thread(s), from {settings.source}."
    )
    way = " autocast" if precision.autocast else ""
    return {"ranks": world.size, "ZeRO": settings.zero_stage, "precision": precision.name + way}


def _open_run(run: RunFolder, recipe: Recipe, data: Place | None, held: ExitStack) -> Place:
    """Check the data before the folder is touched, and the folder before any work."""
    name = fingerprint = None
    if data is not None:
        dataset = Dataset(data)
        dataset.check_files(["train", "val", recipe.running.report_split])
        name, fingerprint = dataset.full_name, dataset.manifest.fingerprint
    held.enter_context(claim_folder(run.path, RUN_RECORD))
    run.begin(recipe, name, fingerprint)
    if data is None:
        data = scene_shards(run.scenes)
        Dataset(data).check_files(["train", "val", recipe.running.report_split])
    return data


def _prepare_text(recipe: Recipe, data: Place, run: RunFolder, world: World) -> Text:
    corpus = world.locally(lambda: Corpus(Dataset(data), recipe.data))

    def settle() -> Survey:
        if not run.record()["survey"]:
            wanted = recipe.tokenizer
            normalize = Normalizer(wanted.lowercase, wanted.strip_punctuation)
            tokenizer = train_tokenizer(
                wanted.kind, corpus.sentences(), normalize, wanted.min_count, wanted.size
            )
            save_tokenizer(tokenizer, run.tokenizer)
            run.note(survey=asdict(corpus.survey(tokenizer)))
        return Survey(**run.record()["survey"])

    survey = world.on_main(settle)
    tokenizer = world.locally(lambda: load_tokenizer(run.tokenizer))
    survey.report(tokenizer)
    return Text(corpus, tokenizer, survey)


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
