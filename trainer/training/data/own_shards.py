"""Sharding a caption file into the run, when --data names one. The ranks divide the pictures."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from paracap.data_shards.build.changes import Changes
from paracap.data_shards.build.plan import Part, in_stored_order
from paracap.data_shards.build.writer import ShardOptions, write_shards
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import ExtractorOptions, build_extractor, restore_extractor
from paracap.data_shards.extractors.base import Extractor
from paracap.data_shards.format.manifest import MANIFEST, Manifest, read_manifest
from paracap.data_shards.format.pictures import list_pictures
from paracap.data_shards.format.records import CaptionedImage, CaptionSet, Identity, Regions
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.options import NO_OPTIONS
from paracap.data_shards.readers.splits import complete_splits
from paracap.trainer.artifacts.locations import OWN_SHARDS, OWN_TEXT
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.bridging import tower_name
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.warm_start import needs_pictures, picture_settings

log = logging.getLogger(__name__)

# On small data, validation gets so many pictures, but no more than this share of all.
ENOUGH_VALIDATION, MOST_VALIDATION_SHARE = 20, 0.15
MOST_BARE_PICTURES = 200


def read_own_captions(inputs: Inputs) -> dict[int, CaptionSet]:
    """Read the caption files among the data sets, by their positions, and give them splits."""
    if not inputs.caption_files and (inputs.images or inputs.reuse):
        raise UserError("--images and --reuse are for a caption file. Give --data one.")
    if not (inputs.caption_files or inputs.text_files) and inputs.reading != NO_OPTIONS:
        raise UserError("The flags for reading caption files need --data to name one.")
    if inputs.has_bare_pictures:
        return {number: _bare_pictures(path) for number, path in inputs.caption_files.items()}
    return {number: _read(path, inputs) for number, path in inputs.caption_files.items()}


def _bare_pictures(folder: Path) -> CaptionSet:
    """List enough of a folder's pictures to find their mean."""
    if not folder.is_dir() or not (paths := list(list_pictures(folder))):
        raise UserError(f"{folder} holds no pictures. Give --images a folder of some.")
    names = [path.relative_to(folder).as_posix() for path in paths]
    images = in_stored_order(CaptionedImage(name, name, [], "train") for name in names)
    if len(images) > MOST_BARE_PICTURES:
        log.info(f"{MOST_BARE_PICTURES} of the pictures in {folder} are enough for their mean.")
    return CaptionSet(images[:MOST_BARE_PICTURES])


def _read(path: Path, inputs: Inputs) -> CaptionSet:
    captions = read_captions([path], inputs.reading)
    if captions.text_only:
        raise UserError(f"{path} names no pictures. Give it to --text instead.")
    if inputs.images is None and not any(image.location for image in captions.images):
        raise UserError(f"Give --images the folder with the pictures of {path}.")
    if not inputs.trains_on_data:
        for image in (image for image in captions.images if image.split is None):
            image.split = "val" if image.captions else "train"
        return captions
    least = min(ENOUGH_VALIDATION, round(MOST_VALIDATION_SHARE * len(captions.images)))
    complete_splits(captions.images, least_val=max(least, 1))
    if not any(image.split == "train" for image in captions.images):
        raise UserError(f"{path} has no training pictures. Mark some as train.")
    return captions


def shard_into_run(
    captions: Mapping[int, CaptionSet],
    inputs: Inputs,
    recipe: Recipe,
    first: ModelInfo | None,
    run: RunFolder,
    group: ProcessGroup,
) -> list[Place]:
    """Shard the caption files, and return the shards of every data set."""
    load = cache(partial(_extractor, inputs, recipe, first, str(group.device)))
    places = inputs.all_data

    def write(own: CaptionSet, out: Path, options: ShardOptions) -> Manifest:
        return write_shards(own, inputs.images, load, out, options, inputs.reuse)

    for number, own in captions.items():
        places[number] = out = numbered_folder(run.own_shards, number)
        divide_sharding(
            partial(write, own, out), own, inputs.caption_files[number], out, run, group
        )
    return places


def divide_sharding(
    write: Callable[[ShardOptions], Manifest],
    captions: CaptionSet,
    source: Path,
    out: Path,
    run: RunFolder,
    group: ProcessGroup,
) -> None:
    """Have each rank `write` a part of the shards in `out`."""
    is_resumed = group.on_main(run.has_progress)
    options = group.on_main(partial(_options, captions, source, out, is_resumed))
    ours = replace(options, part=Part(group.rank + 1, group.size))
    # A resumed run only compares its shards with their input, and one rank is enough for that.
    # After the work of all ranks, a network file system may still hide the others' files.
    if is_resumed or not any(group.gather(lambda: write(ours).complete)):
        group.on_main(lambda: write(options).complete)


def extractor_without_data(inputs: Inputs, recipe: Recipe, first: ModelInfo | None) -> Identity:
    """Return the extractor with which a model that learns from text alone will read photos."""
    return _extractor(inputs, recipe, first, "cpu").identity


def _options(captions: CaptionSet, source: Path, out: Path, is_resumed: bool) -> ShardOptions:
    """Let a run's shards follow their captions, but only until the run has trained on them."""
    # Small shards divide evenly among any number of ranks, and a kill loses little work.
    size = min(max(len(captions.images) // 64, 16), 128)
    if (out / MANIFEST).exists():
        size = read_manifest(out, unfinished=True).shard_size
    review = partial(_refuse_changes, source, out, is_resumed)
    return ShardOptions(size, allow_removal=True, review=review)


def _refuse_changes(source: Path, out: Path, is_resumed: bool, changes: Changes) -> None:
    if is_resumed and changes.alters_data:
        if out.name.startswith(OWN_TEXT):
            raise UserError(
                f"{source} has changed since {out.parent} began to train on it. To finish that run "
                f"on the old text, give --text {out} in its place. Otherwise choose another --out."
            )
        raise UserError(
            f"{source} or its pictures have changed since {out.parent} began to train on them: "
            f"{changes}. To finish that run on the old data, give --data {out} in its place, "
            f"without --images. To train on the new data, choose another --out, and add "
            f"--reuse {out} so that only new pictures are extracted."
        )


def shard_for_dry_run(
    captions: Mapping[int, CaptionSet],
    inputs: Inputs,
    recipe: Recipe,
    first: ModelInfo | None,
    scratch: Path,
) -> list[Place]:
    """Write shards of the right sizes quickly: all pictures get the features of the first."""
    load: Callable[[], Any] = cache(
        lambda: _FirstPictureOnly(_extractor(inputs, recipe, first, None))
    )
    places = inputs.all_data
    for number, own in captions.items():
        places[number] = out = numbered_folder(scratch / OWN_SHARDS, number)
        write_shards(own, inputs.images, load, out, ShardOptions())
    return places


def numbered_folder(first: Path, number: int) -> Path:
    return first.with_name(f"{first.name}-{number + 1}") if number else first


def _extractor(
    inputs: Inputs, recipe: Recipe, first: ModelInfo | None, device: str | None
) -> Extractor:
    if shards := inputs.given_shards():
        if shards.extractor["kind"] == "given":
            raise UserError(
                f"{shards.name} holds features that were made elsewhere, so a caption file cannot "
                "be combined with it. Shard that file with `paracap shards --features` first."
            )
        return restore_extractor(shards.extractor, device)
    if recipe.has_bridge:
        name = tower_name(recipe, inputs, first)
        if first is None or first.extractor["name"] != name:
            return build_extractor(ExtractorOptions(name), device)
    if first is None and inputs.reuse:
        return restore_extractor(Dataset(inputs.reuse[0]).extractor, device)
    if first is None:
        return build_extractor(ExtractorOptions(), device)
    if recipe.pretrained is None:
        return restore_extractor(first.extractor, device)
    wanted = first.extractor | picture_settings(recipe)
    options = ExtractorOptions(
        first.spec.architecture()["base"]["name"],
        wanted["resolution"],
        tiles=wanted["tiles"],
        store="pictures" if needs_pictures(recipe) else None,
    )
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
