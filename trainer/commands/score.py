"""Score COCO results JSON against references."""

import argparse
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.storage import parse_place
from paracap.trainer.commands.common import Report, add_scoring, scores_report, scoring_options
from paracap.trainer.commands.reading_flags import add_reading_flags, reading_options
from paracap.trainer.evaluation.candidates import captions_and_references, is_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        metavar="RESULTS",
        type=Path,
        help="the captions, as COCO results JSON or by file name",
    )
    parser.add_argument(
        "references", metavar="REFERENCES", type=parse_place, help="a caption file, or shards"
    )
    add_scoring(parser)
    add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> Report:
    from paracap.trainer.metrics.scoring import score_captions
    from paracap.trainer.metrics.segmentation import warn_of_segmentation

    if is_model(arguments.results):
        raise UserError(
            f"{arguments.results} is not a file. Name a results file, or score a model with "
            "`paracap evaluate`."
        )
    (captions,), references = captions_and_references(
        [arguments.results], arguments.references, reading=reading_options(arguments)
    )
    images = [key for key in captions if key in references]
    made, true = [captions[key] for key in images], [references[key] for key in images]
    warn_of_segmentation(made, true, arguments.by_character)
    return scores_report(score_captions(made, true, **scoring_options(arguments)))
