"""The start of a training: its inputs are checked, sharded if need be, and opened."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from paracap.data_shards.common.out_folder import claim_folder
from paracap.data_shards.format.records import CaptionSet
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place
from paracap.trainer.artifacts.locations import RUN_RECORD
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.distributed.lease import LEASE, lease
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.config import (
    DeepSpeedSettings,
)
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.text import load_tokenizer
from paracap.trainer.training.data.bridging import check_bridge_inputs
from paracap.trainer.training.data.corpus import Corpus
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.mixture import Mixture
from paracap.trainer.training.data.own_shards import (
    extractor_without_data,
    shard_into_run,
)
from paracap.trainer.training.data.own_text import shard_text_into_run
from paracap.trainer.training.data.preparation import settle_data
from paracap.trainer.training.data.scene_shards import scene_shards
from paracap.trainer.training.data.text_stats import TrainingText
from paracap.trainer.training.planning.amounts import count_new
from paracap.trainer.training.planning.duration import announce_duration
from paracap.trainer.training.planning.memory import Job
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.warm_start import check_features


def check_and_claim(
    run: RunFolder,
    job: Job,
    inputs: Inputs,
    captions: dict[int, CaptionSet],
    first: ModelInfo | None,
    settings: DeepSpeedSettings,
    group: ProcessGroup,
    held: ExitStack,
) -> dict[str, Any]:
    """Claim the run's folder, and return what the inputs' check found. For rank 0."""
    recipe = job.recipe
    found = inputs.check(recipe.running.report_split)
    if recipe.has_bridge:
        check_bridge_inputs(recipe, inputs, first)
    if shards := inputs.given_shards():
        check_features(first, recipe, shards.first)
    held.enter_context(claim_folder(run.path, RUN_RECORD, LEASE))
    held.enter_context(lease(run.path))
    if first and recipe.pretrained and not run.has_progress():
        announce_duration(
            job, count_new(captions.values(), inputs.reuse), settings.precision, group
        )
    if captions or inputs.text_files:
        run.reserve()
    return found


def shard_own_files(
    captions: dict[int, CaptionSet],
    texts: dict[int, CaptionSet],
    inputs: Inputs,
    recipe: Recipe,
    first: ModelInfo | None,
    run: RunFolder,
    group: ProcessGroup,
) -> tuple[Inputs, list[Place], dict[str, Any]]:
    """Return the inputs with their text as shards, all data's shards, and their fingerprints."""
    places = shard_into_run(captions, inputs, recipe, first, run, group)
    inputs = shard_text_into_run(texts, inputs, recipe, first, run, group)
    if not (captions or texts):
        return inputs, places, {}
    sharded = replace(inputs, data=next(iter(places), None), more_data=places[1:], start=None)
    found = group.on_main(lambda: sharded.check(recipe.running.report_split))
    return inputs, places, {flag: found[flag] for flag in ("data", "text")}


def open_data(
    recipe: Recipe,
    inputs: Inputs,
    places: list[Place],
    first: ModelInfo | None,
    run: RunFolder,
    group: ProcessGroup,
) -> Mixture:
    """Open the shards of --data. Without any, a recipe that needs some gets the scenes."""
    if places:
        return group.locally(lambda: inputs.mixture(places))
    if not inputs.trains_on_data:
        extractor = group.on_main(lambda: extractor_without_data(inputs, recipe, first))
        return inputs.mixture([], extractor)

    def make_scenes() -> Path:
        scenes = Dataset(place := scene_shards(run.scenes))
        scenes.check_files(["train", "val", recipe.running.report_split])
        check_features(first, recipe, scenes)
        return place

    place = group.on_main(make_scenes)
    return group.locally(lambda: inputs.mixture([place]))


def prepare_text(
    recipe: Recipe,
    data: Mixture,
    inputs: Inputs,
    first: ModelInfo | None,
    run: RunFolder,
    group: ProcessGroup,
) -> TrainingText:
    leaks, stats = group.on_main(lambda: settle_data(run, recipe, data, inputs, first))
    corpus = group.locally(
        lambda: Corpus(data, recipe.data, inputs.corpora(), leaks, inputs.trains_on_data)
    )
    corpus.announce()
    own = first.tokenizer if first and recipe.pretrained else None
    tokenizer = own or group.locally(lambda: load_tokenizer(run.tokenizer))
    stats.report(tokenizer)
    return TrainingText(corpus, tokenizer, stats)
