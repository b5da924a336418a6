"""Sharding the files of --text into the run, with their sentences' vectors for the bridge."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from paracap.data_shards.build.sources.sentences import SentenceVectorSource
from paracap.data_shards.build.writer import ShardOptions, write_text_shards
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import build_text_tower
from paracap.data_shards.format.records import CaptionSet
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.options import NO_OPTIONS
from paracap.data_shards.readers.splits import complete_splits
from paracap.trainer.artifacts.locations import OWN_TEXT
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.bridging import tower_name
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.own_shards import divide_sharding, numbered_folder
from paracap.trainer.training.records.run_folder import RunFolder


def read_own_text(inputs: Inputs) -> dict[int, CaptionSet]:
    """Read the files of --text, by their positions. The reading flags are first --data's."""
    is_for_data = inputs.caption_files and not inputs.has_bare_pictures
    options = NO_OPTIONS if is_for_data else inputs.reading
    found: dict[int, CaptionSet] = {}
    for number, path in inputs.text_files.items():
        found[number] = text = read_captions([path], options)
        # A test split that the file names stays apart. One of our own making would only be lost.
        text.images = [one for one in text.images if one.split != "test"]
        complete_splits(text.images, with_test=False)
        if not any(one.split == "train" and one.captions for one in text.images):
            raise UserError(f"{path} has no sentences to train on. Add some.")
    return found


def shard_text_into_run(
    texts: Mapping[int, CaptionSet],
    inputs: Inputs,
    recipe: Recipe,
    first: ModelInfo | None,
    run: RunFolder,
    group: ProcessGroup,
) -> Inputs:
    """Return the inputs with shards in place of the files. The ranks divide the work."""
    places, vectors = list(inputs.text), None
    if texts and recipe.has_bridge:
        tower = partial(build_text_tower, tower_name(recipe, inputs, first), str(group.device))
        vectors = SentenceVectorSource(cache(tower), recipe.bridge.vectors)
    for number, own in texts.items():
        places[number] = out = numbered_folder(run.path / OWN_TEXT, number)
        write = partial(write_text_shards, own, out, vectors=vectors)
        divide_sharding(write, own, inputs.text_files[number], out, run, group)
    return replace(inputs, text=places)


def shard_text_for_dry_run(
    inputs: Inputs, recipe: Recipe, first: ModelInfo | None, scratch: Path
) -> Inputs:
    """Write shards of the right sizes quickly: all sentences get the same made-up vector."""
    places, vectors = list(inputs.text), None
    if inputs.text_files and recipe.has_bridge:
        tower: Any = build_text_tower(tower_name(recipe, inputs, first))
        size = tower.identity["feature_size"]
        tower.embed = lambda sentences: np.ones((len(sentences), size), np.float16)
        vectors = SentenceVectorSource(lambda: tower, recipe.bridge.vectors)
    for number, own in read_own_text(inputs).items():
        places[number] = out = numbered_folder(scratch / OWN_TEXT, number)
        write_text_shards(own, out, ShardOptions(), vectors)
    return replace(inputs, text=places)
