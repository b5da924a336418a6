"""Say how much two models or results files differ, with confidence intervals."""

import argparse
from dataclasses import asdict
from functools import partial
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.storage import parse_place
from paracap.trainer.commands.common import Report, add_by_character, add_device
from paracap.trainer.evaluation.compared import captions_of
from paracap.trainer.evaluation.references import references_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="BASELINE", type=Path, help="a MODEL, or COCO results JSON")
    add("second", metavar="OTHER", type=Path, help="the same")
    add(
        "--data",
        type=parse_place,
        required=True,
        help="shards, or a caption file if both are results",
    )
    add("--split", default="test", help="what a MODEL captions (default: %(default)s)")
    add_by_character(parser)
    add_device(parser)


def run(arguments: argparse.Namespace) -> Report:
    from paracap.trainer.metrics.bootstrap import paired_bootstrap
    from paracap.trainer.metrics.scoring import image_statistics, scores_from_means

    first, second = (
        captions_of(path, arguments.data, arguments.split, arguments.device)
        for path in (arguments.first, arguments.second)
    )
    if unpaired := sorted(first.keys() ^ second.keys()):
        raise UserError(
            f"{len(unpaired):,} images, such as {unpaired[0]}, have a caption from only one of "
            f"{arguments.first} and {arguments.second}. Give both the same images."
        )
    images = sorted(first)
    references = references_for(images, arguments.first, arguments.data)
    before, after = (
        image_statistics([side[key] for key in images], references, arguments.by_character)
        for side in (first, second)
    )
    found = paired_bootstrap(before, after, partial(scores_from_means, images=len(images)))
    lines = [f"{'':<9}{'baseline':>9}{'other':>9}{'gain':>9}  95% interval"]
    for name, d in found.items():
        scores = f"{d.baseline:>9.4f}{d.other:>9.4f}{d.difference:>+z9.4f}"
        interval = f"{d.low:+z.4f} to {d.high:+z.4f}"
        lines.append(f"{name:<9}{scores}  {interval}")
    return Report(
        {name: asdict(difference) for name, difference in found.items()}, "\n".join(lines)
    )
