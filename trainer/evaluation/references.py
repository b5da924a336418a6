"""The reference captions of some images, from shards or from a caption file."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.features.matching import match_names
from paracap.data_shards.format.records import CaptionedImage, ImageId, Sample
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.options import ReadOptions
from paracap.data_shards.readers.reading import id_key

log = logging.getLogger(__name__)

References = dict[str, list[str]]  # Each image's captions, by its id.


class _Name(NamedTuple):
    name: str


def references_of(split: Split, name: str, dataset: Dataset) -> References:
    """Return the references of a split's images, all of which must have some."""
    references = _by_id(split)
    if not all(references.values()):
        raise UserError(
            f"The split '{name}' of {dataset.name} has no captions to score against. Choose "
            "another --split."
        )
    return references


def split_of_results(images: Sequence[str], results: Path, dataset: Dataset) -> str:
    """Name the one split that holds all the images of the file `results`."""
    splits = {name: _by_id(dataset.split(name)) for name in dataset.manifest.splits}
    everything = {key: captions for split in splits.values() for key, captions in split.items()}
    _require_references(images, results, everything, dataset.name)
    counts = {name: n for name, split in splits.items() if (n := len(split.keys() & images))}
    if len(counts) > 1:
        listed = ", ".join(f"{count:,} of {name}" for name, count in counts.items())
        raise UserError(
            f"{results} has captions for images of several splits of {dataset.name} ({listed}). "
            "Give the results for one whole split."
        )
    return next(iter(counts))


def require_whole_split(
    images: Sequence[str], results: Path, references: References, name: str, dataset: Dataset
) -> None:
    if missing := sorted(references.keys() - images):
        raise UserError(
            f"{results} has captions for only {len(references) - len(missing):,} of the "
            f"{len(references):,} images of the split '{name}' in {dataset.name}; {missing[0]} is "
            "one that has none. Give the results for the whole split. To score a part on purpose, "
            "give a caption file as the references."
        )
    log.info(f"Scoring all {len(references):,} images of the split '{name}' in {results}.")


def with_image_ids(
    captions: dict[str, str], results: Path, images: Iterable[CaptionedImage | Sample]
) -> dict[str, str]:
    """Key results by their images' ids, if they name them by file, or with padded numbers."""
    files: dict[ImageId, str] = {id_key(image.id): image.file for image in images}
    if captions.keys() <= files.keys():
        return captions
    names = list(map(_Name, captions))
    ways = (files, {key: str(key) for key in files})
    # One way is taken for all. With ids from 1 and files from 0.jpg, a mix would be wrong.
    matches = max((match_names(way, names) for way in ways), key=len)
    ids = {one.name: str(key) for key, own in matches.items() for one in own}
    renamed: dict[str, str] = {}
    for name, caption in captions.items():
        if (key := ids.get(name, name)) in renamed:
            raise UserError(f"{results}: {name} is a second caption for image {key}. Keep one.")
        renamed[key] = caption
    return renamed


def read_references(path: Path, options: ReadOptions) -> list[CaptionedImage]:
    found = read_captions([path], options)
    if found.left_out:
        log.warning(f"{len(found.left_out):,} entries are left out, first: {found.left_out[0]}")
    return found.images


def from_caption_file(
    images: Sequence[str], results: Path, known: Iterable[CaptionedImage], path: Path
) -> References:
    """Return the references of the images that the file `results` has captions for."""
    references = {id_key(image.id): image.captions for image in known}
    _require_references(images, results, references, str(path))
    log.info(f"Scoring {len(images):,} of the {len(references):,} images that have references.")
    return {key: references[key] for key in images}


def _by_id(split: Split) -> References:
    return {id_key(sample.id): sample.captions for sample in split.texts()}


def _require_references(
    images: Sequence[str], results: Path, references: References, source_name: str
) -> None:
    if unknown := [key for key in images if not references.get(key)]:
        raise UserError(
            f"{len(unknown):,} of the {len(images):,} images in {results} have no caption in "
            f"{source_name}, such as {unknown[0]}. Give their references."
        )
