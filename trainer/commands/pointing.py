"""Measure how often a phrase's best region lies in its box."""

import argparse
import logging
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import require_same
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import parse_place
from paracap.trainer.commands.common import Report, add_device

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", type=Path, nargs="+", help="runs or model folders, to compare")
    add("--data", type=parse_place, required=True, help="a folder or URL of shards")
    add("--split", default="test", help="default: %(default)s")
    add("--entities", metavar="DIR", type=Path, help="Flickr30k Entities; the scenes need none")
    add("--histogram", metavar="PICTURE", type=Path, help="also draw the weights by pixel")
    add_device(parser)


def run(arguments: argparse.Namespace) -> Report:
    from paracap.trainer.evaluation.aligner import Aligner
    from paracap.trainer.evaluation.masks import picture_format
    from paracap.trainer.evaluation.phrases import Entities, scene_phrases
    from paracap.trainer.evaluation.pointing import measure_pointing
    from paracap.trainer.studies.plots import plot_pixels

    if arguments.histogram:
        picture_format(arguments.histogram)
    dataset = Dataset(arguments.data)
    split = dataset.split(arguments.split)
    ground = Entities(arguments.entities).phrases if arguments.entities else scene_phrases
    aligners = {str(path): Aligner.load(path, arguments.device) for path in arguments.models}
    for aligner in aligners.values():
        require_same(aligner.model.extractor, dataset.extractor, dataset.name)
    rows, lines = [], []
    for name, aligner in aligners.items():
        found = measure_pointing(aligner, split, ground)
        if not found.phrases:
            raise UserError(
                f"{arguments.entities} annotates no {arguments.split} image. Try another --split."
            )
        shares = {
            key: getattr(found, key) / found.phrases
            for key in ("best_region", "random_region", "picture_centre")
        }
        counts = {"images": found.images, "phrases": found.phrases, "pixels": found.pixels.tolist()}
        rows.append({"model": name, "method": aligner.method, **shares, **counts})
        lines.append(f"{shares['best_region']:6.1%}  {name}, by {aligner.method}")
    lines += [
        f"{shares['random_region']:6.1%}  a random region",
        f"{shares['picture_centre']:6.1%}  the picture's centre",
        f"of {found.phrases:,} phrases with boxes, in {found.images:,} of {len(split):,} images",
    ]
    if arguments.histogram:
        log.info("In the histogram, the last word of each annotated phrase stands in for a noun.")
        plot_pixels({row["model"]: row["pixels"] for row in rows}, arguments.histogram)
    return Report(rows, "\n".join(lines))
