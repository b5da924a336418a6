"""Measure how often a phrase's best region lies in its box."""

import argparse
import logging
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import require_same
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import parse_place
from paracap.trainer.artifacts.trained_pictures import held_out_split
from paracap.trainer.commands.common import Report, add_device
from paracap.trainer.evaluation.output_files import check_picture_path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", type=Path, nargs="+", help="runs or model folders, to compare")
    add("--data", type=parse_place, required=True, help="a folder or URL of shards")
    add("--split", default="test", help="the split to measure on (default: %(default)s)")
    add(
        "--entities",
        metavar="DIR",
        type=Path,
        help="the folder of Flickr30k Entities; generated scenes need none",
    )
    add(
        "--histogram",
        metavar="PICTURE",
        type=Path,
        help="also plot how much weight the pixels get, as .png, .jpg or .pdf",
    )
    add_device(parser)


def run(arguments: argparse.Namespace) -> Report:
    if arguments.histogram:
        check_picture_path(arguments.histogram, "--histogram")
    from paracap.trainer.evaluation.aligner import Aligner
    from paracap.trainer.evaluation.phrases import Entities, scene_phrases
    from paracap.trainer.evaluation.pointing import measure_pointing
    from paracap.trainer.studies.plots import plot_pixels

    dataset = Dataset(arguments.data)
    phrases_of = Entities(arguments.entities).phrases if arguments.entities else scene_phrases
    aligners = {str(path): Aligner.load(path, arguments.device) for path in arguments.models}
    for aligner in aligners.values():
        require_same(aligner.model.extractor, dataset.extractor, dataset.name)
    split = held_out_split(dataset, arguments.split, arguments.models)
    rows, lines = [], []
    for name, aligner in aligners.items():
        found = measure_pointing(aligner, split, phrases_of)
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
