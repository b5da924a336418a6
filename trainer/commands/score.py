"""Score COCO results JSON against references."""

import argparse
import logging
from pathlib import Path

from paracap.data_shards.load.storage import parse_place
from paracap.data_shards.readers.formats.results import read_results
from paracap.trainer.commands.common import Report, add_scoring, scores_report, scoring_options
from paracap.trainer.evaluation.references import references_for

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", type=Path, help="COCO results JSON")
    parser.add_argument(
        "references", metavar="REFERENCES", type=parse_place, help="a caption file, or DATA"
    )
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> Report:
    from paracap.trainer.metrics.scoring import score_captions

    results = read_results(arguments.results)
    truths = references_for(list(results), arguments.results, arguments.references)
    if len(results) == 1:
        log.warning("CIDEr-D weighs words by the images being scored, so one image alone scores 0.")
    scores = score_captions(list(results.values()), truths, **scoring_options(arguments))
    return scores_report(scores.values, scores.missing)
