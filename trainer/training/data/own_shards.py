"""Sharding a caption file into the run, when --data names one. The ranks divide the pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from paracap.data_shards.build.plan import Part
from paracap.data_shards.build.writer import ShardOptions, write_shards
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import ExtractorOptions, build_extractor, restore_extractor
from paracap.data_shards.extractors.base import Extractor
from paracap.data_shards.format.records import CaptionSet, Regions
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.splits import complete_splits
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.warm_start import picture_settings

# On small data, validation gets so many pictures, but no more than this share of all.
ENOUGH_VALIDATION, MOST_VALIDATION_SHARE = 20, 0.15


def read_own_captions(inputs: Inputs) -> CaptionSet | None:
    """Read the captions that --data names and give them splits. Return None if it names shards."""
    if inputs.captions is None:
        if inputs.images or inputs.reuse:
            raise UserError("--images and --reuse are for a caption file. Give --data one.")
        return None
    captions = read_captions([inputs.captions])
    if captions.text_only:
        raise UserError(
            f"{inputs.captions} names no pictures. Shard it with `paracap shards`, and give that "
            "folder to --text."
        )
    if inputs.images is None and not any(image.location for image in captions.images):
        raise UserError(f"Give --images the folder with the pictures of {inputs.captions}.")
    least = min(ENOUGH_VALIDATION, round(MOST_VALIDATION_SHARE * len(captions.images)))
    complete_splits(captions.images, least_val=max(least, 1))
    if not any(image.split == "train" for image in captions.images):
        raise UserError(f"{inputs.captions} has no training pictures. Mark some as train.")
    return captions


def shard_into_run(
    captions: CaptionSet,
    inputs: Inputs,
    recipe: Recipe,
    first: ModelInfo | None,
    out: Path,
    group: ProcessGroup,
) -> None:
    # Small shards divide evenly among any number of ranks, and a kill loses little work.
    size = min(max(len(captions.images) // 64, 16), 128)
    load = partial(_extractor, recipe, first, str(group.device))

    def write(part: Part) -> bool:
        options = ShardOptions(size, part=part)
        return write_shards(captions, inputs.images, load, out, options, inputs.reuse).complete

    if not any(group.gather(partial(write, Part(group.rank + 1, group.size)))):
        group.on_main(partial(write, Part()))  # A network file system may hide the others' files.


def shard_for_dry_run(
    captions: CaptionSet, inputs: Inputs, recipe: Recipe, first: ModelInfo | None, out: Path
) -> Path:
    """Write shards of the right sizes quickly: all pictures get the features of the first."""
    extractor = _extractor(recipe, first, None)
    load: Callable[[], Any] = partial(_FirstPictureOnly, extractor)
    write_shards(captions, inputs.images, load, out, ShardOptions())
    return out


def _extractor(recipe: Recipe, first: ModelInfo | None, device: str | None) -> Extractor:
    if first is None:
        return build_extractor(ExtractorOptions(), device)
    if recipe.pretrained is None:
        return restore_extractor(first.extractor, device)
    wanted = first.extractor | picture_settings(recipe)
    options = ExtractorOptions(wanted["name"], wanted["resolution"], tiles=wanted["tiles"])
    return build_extractor(options, device)


@dataclass
class _FirstPictureOnly:
    extractor: Extractor
    found: Regions | None = None
    batch: int = 1

    def __post_init__(self) -> None:
        self.identity = self.extractor.identity

    def prepare(self, picture: Any) -> Any:
        return picture

    def extract(self, prepared: Sequence[Any]) -> list[Regions]:
        self.found = self.found or self.extractor.extract([self.extractor.prepare(prepared[0])])[0]
        return [self.found]
