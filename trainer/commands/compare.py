"""Say how much two models or results files differ, with confidence intervals."""

import argparse
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from paracap.data_shards.load.storage import parse_place
from paracap.trainer.commands.common import Report, add_by_character, add_device
from paracap.trainer.commands.reading_flags import add_reading_flags, reading_options
from paracap.trainer.evaluation.candidates import captions_and_references

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="BASELINE", type=Path, help="a model folder, a run, or COCO results JSON")
    add("second", metavar="OTHER", type=Path, help="the model or results to compare with it")
    add(
        "--data",
        type=parse_place,
        required=True,
        help="the shards, or a caption file if both sides are results",
    )
    add("--split", default="test", help="the split that a model captions (default: %(default)s)")
    add_by_character(parser)
    add_device(parser)
    add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> Report:
    from paracap.trainer.metrics.bootstrap import paired_bootstrap
    from paracap.trainer.metrics.scoring import image_statistics, scores_from_means
    from paracap.trainer.metrics.segmentation import warn_of_segmentation

    sides, references = captions_and_references(
        [arguments.first, arguments.second],
        arguments.data,
        arguments.split,
        arguments.device,
        reading_options(arguments),
    )
    images = sorted(references)

    def statistics(captions: dict[str, str]) -> Any:
        # A caption's tokens can depend on the next one, so keep the order that `score` has.
        own = [key for key in captions if key in references]
        made, true = [captions[key] for key in own], [references[key] for key in own]
        warn_of_segmentation(made, true, arguments.by_character)
        rows = image_statistics(made, true, arguments.by_character)
        return rows[sorted(range(len(own)), key=own.__getitem__)]

    before, after = map(statistics, sides)
    scores_from_means(before.mean(0), len(images)).report_missing()
    if len(images) == 1:
        log.warning("There is only one image to resample, so the intervals mean nothing.")
    found = paired_bootstrap(
        before, after, lambda means: scores_from_means(means, len(images)).values
    )
    lines = [f"{'':<9}{'baseline':>9}{'other':>9}{'gain':>9}  95% interval"]
    for name, one in found.items():
        scores = f"{one.baseline:>9.4f}{one.other:>9.4f}{one.difference:>+z9.4f}"
        interval = f"{one.low:+z.4f} to {one.high:+z.4f}"
        lines.append(f"{name:<9}{scores}  {interval}")
    return Report(
        {name: asdict(difference) for name, difference in found.items()}, "\n".join(lines)
    )
