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
from trainer.commands.common import Report, add_scoring, scores_report

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", type=Path, help="COCO results JSON")
    parser.add_argument(
        "references", metavar="REFERENCES", type=parse_place, help="a caption file, or DATA"
    )
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> Report:
    from trainer.metrics.scoring import score_captions

    results, references = read_results(arguments.results), _references(arguments.references)
    if unknown := [key for key in results if not references.get(key)]:
        raise UserError(
            f"{len(unknown):,} of the {len(results):,} images in {arguments.results} have no "
            f"caption in {open_storage(arguments.references).name}, such as {unknown[0]}. "
            "Give their references."
        )
    log.info(f"Scoring {len(results):,} of the {len(references):,} images that have references.")
    if len(results) == 1:
        log.warning("CIDEr-D weighs words by the images being scored, so one image alone scores 0.")
    truths = [references[key] for key in results]
    scores = score_captions(
        list(results.values()), truths, meteor=arguments.meteor, by_character=arguments.by_character
    )
    return scores_report(scores.values, scores.missing)


def _references(path: Place) -> dict[str, list[str]]:
    if isinstance(path, str) or (path / MANIFEST).is_file():
        dataset = Dataset(path)
        splits = map(dataset.split, dataset.manifest.splits)
        return {id_key(sample.id): sample.captions for split in splits for sample in split.texts()}
    found = read_captions([path])
    if found.left_out:
        log.warning(f"{len(found.left_out):,} entries are left out, first: {found.left_out[0]}")
    return {id_key(image.id): image.captions for image in found.images}
