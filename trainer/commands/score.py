"""Score COCO results JSON against references."""

import argparse
import logging
from pathlib import Path

from data_shards.dataset import Dataset
from data_shards.errors import UserError
from data_shards.manifest import MANIFEST
from data_shards.readers import read_captions
from data_shards.readers.reading import id_key
from data_shards.readers.results import read_results
from data_shards.storage import Place, open_storage, parse_place
from trainer.commands.common import Report, add_scoring, scores_report, scoring_options

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", type=Path, help="COCO results JSON")
    parser.add_argument(
        "references", metavar="REFERENCES", type=parse_place, help="a caption file, or DATA"
    )
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> Report:
    from trainer.metrics.scoring import score_captions

    results = read_results(arguments.results)
    truths = references_for(list(results), arguments.results, arguments.references)
    if len(results) == 1:
        log.warning("CIDEr-D weighs words by the images being scored, so one image alone scores 0.")
    scores = score_captions(list(results.values()), truths, **scoring_options(arguments))
    return scores_report(scores.values, scores.missing)


def references_for(images: list[str], results: Path, place: Place) -> list[list[str]]:
    references = _references(place)
    if unknown := [key for key in images if not references.get(key)]:
        raise UserError(
            f"{len(unknown):,} of the {len(images):,} images in {results} have no caption in "
            f"{open_storage(place).name}, such as {unknown[0]}. Give their references."
        )
    log.info(f"Scoring {len(images):,} of the {len(references):,} images that have references.")
    return [references[key] for key in images]


def _references(path: Place) -> dict[str, list[str]]:
    if isinstance(path, str) or (path / MANIFEST).is_file():
        dataset = Dataset(path)
        splits = map(dataset.split, dataset.manifest.splits)
        return {id_key(sample.id): sample.captions for split in splits for sample in split.texts()}
    found = read_captions([path])
    if found.left_out:
        log.warning(f"{len(found.left_out):,} entries are left out, first: {found.left_out[0]}")
    return {id_key(image.id): image.captions for image in found.images}
