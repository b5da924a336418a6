"""Caption a split, print its scores, and write COCO results JSON."""

import argparse
import logging
import os
from dataclasses import replace
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import require_same
from paracap.data_shards.format.pictures import PictureFolder
from paracap.data_shards.inspection.html import require_free
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place, parse_place
from paracap.data_shards.readers.formats.results import read_results
from paracap.data_shards.readers.reading import id_key
from paracap.trainer.artifacts.hub_models import is_hub_name
from paracap.trainer.artifacts.locations import data_of_run, find_model, read_config
from paracap.trainer.commands.common import (
    Report,
    add_decoding,
    add_scoring,
    decoding_options,
    scores_report,
    scoring_options,
)
from paracap.trainer.evaluation.compared import captions_of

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
    parser.add_argument("--compile", action="store_true", help="decode through torch.compile")
    add_scoring(parser)
    group = parser.add_argument_group("a page to look at")
    group.add_argument("--html", metavar="PAGE", type=Path, help="every image, caption and score")
    group.add_argument("--images", metavar="DIR", type=Path, help="the pictures for it")
    group.add_argument("--beside", metavar="OTHER", type=Path, help="a second MODEL, or results")


def run(arguments: argparse.Namespace) -> Report:
    first = arguments.models[0]
    data = arguments.data or data_of_run(first)
    dataset, home = Dataset(data), Path() if is_hub_name(first) else first
    for path in arguments.models:
        extractor = read_config(find_model(path, "caption"))["extractor"]
        require_same(extractor, dataset.extractor, dataset.name)
    dataset.check_files([arguments.split])
    _check_outputs(arguments, home)
    pictures = PictureFolder(arguments.images) if arguments.images else None
    other = _other_captions(arguments, data, dataset) if arguments.beside else None

    from paracap.trainer.artifacts.model_folder import load_captioners
    from paracap.trainer.evaluation.report import Side, write_report
    from paracap.trainer.evaluation.split_scores import (
        caption_split,
        free_results_path,
        score_captioned,
        write_results,
    )
    from paracap.trainer.models.compiler import require_compiler

    models = load_captioners(arguments.models, arguments.device)
    if arguments.compile:
        require_compiler(models[0].device.type, "--compile")
        for model in models:
            model.network.compile_parts()
    split, options = dataset.split(arguments.split), scoring_options(arguments)
    decoding = models[0].decoding.changed(**decoding_options(arguments))
    images = list(caption_split(models, split, range(len(split)), decoding))
    out = arguments.out or free_results_path(images, home, arguments.split)
    write_results(images, out)
    log.info(f"The captions of {len(images):,} {arguments.split} images are in {out}.")
    scores = score_captioned(images, dataset, **options)
    if arguments.html:
        sides = [Side(" + ".join(map(str, arguments.models)), images, scores.values)]
        if other:
            theirs = [replace(image, caption=other[id_key(image.id)]) for image in images]
            found = score_captioned(theirs, dataset, **options)
            sides.append(Side(str(arguments.beside), theirs, found.values))
        title = f"{dataset.name}, {len(images):,} {arguments.split} images"
        write_report(arguments.html, title, sides, dataset, pictures, arguments.by_character)
        log.info(f"Wrote {arguments.html}.")
    return scores_report(scores.values, scores.missing)


def _check_outputs(arguments: argparse.Namespace, home: Path) -> None:
    place = arguments.out.parent if arguments.out else home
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
    if arguments.html:
        require_free(arguments.html, "evaluate")
    elif arguments.images or arguments.beside:
        raise UserError("--images and --beside are for the page of --html. Give that too.")


def _other_captions(arguments: argparse.Namespace, data: Place, dataset: Dataset) -> dict[str, str]:
    captions = captions_of(arguments.beside, data, arguments.split, arguments.device)
    for sample in dataset.split(arguments.split).texts():
        if id_key(sample.id) not in captions:
            raise UserError(
                f"{arguments.beside} has no caption for image {sample.id}. Give --beside results "
                f"of the {arguments.split} split."
            )
    return captions
