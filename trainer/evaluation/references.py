"""The reference captions of some images, from shards or from a caption file."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import MANIFEST
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.reading import id_key

log = logging.getLogger(__name__)

References = Mapping[str, list[str]]  # Each image's captions, by its id.


def references_for(images: Sequence[str], results: Path, place: Place) -> list[list[str]]:
    """Return the reference captions of each image that the file `results` has a caption for.

    Against shards, the images must be one whole split, since a score on a part of it looks like
    the split's score and is not. A caption file often has no splits, so any of its images will do.
    """
    if isinstance(place, str) or (place / MANIFEST).is_file():
        references = _from_shards(images, results, Dataset(place))
    else:
        references = _from_caption_file(images, results, place)
    return [references[key] for key in images]


def _from_shards(images: Sequence[str], results: Path, dataset: Dataset) -> References:
    splits = {
        name: {id_key(sample.id): sample.captions for sample in dataset.split(name).texts()}
        for name in dataset.manifest.splits
    }
    everything = {key: captions for split in splits.values() for key, captions in split.items()}
    _require_references(images, results, everything, dataset.name)
    counts = {name: n for name, split in splits.items() if (n := len(split.keys() & images))}
    if len(counts) > 1:
        listed = ", ".join(f"{count:,} of {name}" for name, count in counts.items())
        raise UserError(
            f"{results} has captions for images of several splits of {dataset.name} ({listed}). "
            "Give the results for one whole split."
        )
    ((name, count),) = counts.items()
    if missing := sorted(splits[name].keys() - images):
        raise UserError(
            f"{results} has captions for only {count:,} of the {len(splits[name]):,} images of the "
            f"split '{name}' in {dataset.name}; {missing[0]} is one that has none. Give the "
            "results for the whole split. To score a part on purpose, give a caption file as the "
            "references."
        )
    log.info(f"Scoring all {count:,} images of the split '{name}'.")
    return splits[name]


def _from_caption_file(images: Sequence[str], results: Path, path: Path) -> References:
    found = read_captions([path])
    if found.left_out:
        log.warning(f"{len(found.left_out):,} entries are left out, first: {found.left_out[0]}")
    references = {id_key(image.id): image.captions for image in found.images}
    _require_references(images, results, references, str(path))
    log.info(f"Scoring {len(images):,} of the {len(references):,} images that have references.")
    return references


def _require_references(
    images: Sequence[str], results: Path, references: References, source_name: str
) -> None:
    if unknown := [key for key in images if not references.get(key)]:
        raise UserError(
            f"{len(unknown):,} of the {len(images):,} images in {results} have no caption in "
            f"{source_name}, such as {unknown[0]}. Give their references."
        )
