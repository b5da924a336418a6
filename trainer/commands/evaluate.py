"""Caption a split, print its scores, and write COCO results JSON."""

import argparse
import logging
import os
from pathlib import Path

from data_shards.dataset import Dataset
from data_shards.errors import UserError
from data_shards.extractors.base import require_same
from data_shards.readers.results import read_results
from data_shards.storage import parse_place
from trainer.commands.common import (
    Report,
    add_decoding,
    add_scoring,
    decoding_options,
    scores_report,
)
from trainer.inference.locations import data_of_run, find_model, read_config

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", metavar="MODEL", type=Path, nargs="+", help="several form an ensemble"
    )
    add_decoding(parser, n_best=False)
    parser.add_argument("--data", type=parse_place, help="shards (default: those of the RUN)")
    parser.add_argument("--split", default="test", help="default: %(default)s")
    parser.add_argument(
        "--out",
        metavar="RESULTS",
        type=Path,
        help="default: results-SPLIT.json in MODEL, with a number if other results have that name",
    )
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> Report:
    dataset = Dataset(arguments.data or data_of_run(arguments.models[0]))
    for path in arguments.models:
        extractor = read_config(find_model(path, "caption"))["extractor"]
        require_same(extractor, dataset.extractor, dataset.name)
    dataset.check_files([arguments.split])
    place = arguments.out.parent if arguments.out else arguments.models[0]
    if place.exists() and not os.access(place, os.W_OK):
        raise UserError(
            f"The results cannot be written into {place}. Name another file with --out."
        )
    if arguments.out and arguments.out.exists():
        try:
            read_results(arguments.out)
        except UserError:
            raise UserError(
                f"{arguments.out} is not a results file. Choose another --out."
            ) from None

    from trainer.inference.evaluation import (
        caption_split,
        free_results_path,
        score_captioned,
        write_results,
    )
    from trainer.inference.model_folder import load_captioners

    models, split = (
        load_captioners(arguments.models, arguments.device),
        dataset.split(arguments.split),
    )
    decoding = models[0].decoding.changed(**decoding_options(arguments))
    images = list(caption_split(models, split, range(len(split)), decoding))
    out = arguments.out or free_results_path(images, arguments.models[0], arguments.split)
    write_results(images, out)
    log.info(f"The captions of {len(images):,} {arguments.split} images are in {out}.")
    scores = score_captioned(images, arguments.meteor, arguments.by_character)
    return scores_report(scores.values, scores.missing)
