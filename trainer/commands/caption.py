"""Caption photos."""

import argparse
import logging
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.common.progress import Progress
from paracap.trainer.artifacts.locations import find_model, is_model_or_run
from paracap.trainer.commands.common import (
    Report,
    add_decoding,
    add_judge,
    candidates_report,
    decoding_options,
)
from paracap.trainer.commands.extractor_flags import add_extractor_copy

if TYPE_CHECKING:
    from paracap.trainer.inference.captioner import Captioner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model folder, or a run")
    parser.add_argument(
        "photos",
        metavar="PHOTO|DIR",
        type=Path,
        nargs="+",
        help="photos, or folders of them; more models may come first, for an ensemble",
    )
    add = parser.add_argument
    add(
        "--out",
        metavar="FILE|.EXT",
        type=Path,
        help="write NAME.csv, NAME.jsonl, NAME.json (COCO results) or NAME.html (a page for "
        "review), or with .txt or .caption a side file for each photo; the same command again "
        "resumes",
    )
    add("--overwrite", action="store_true", help="let --out replace files that it did not write")
    add("--confidence", action="store_true", help="add a number from 0 to 1 to each caption")
    add_judge(parser, "confidences", "the extractor if it is one, or else the default extractor")
    add_extractor_copy(parser)
    add_decoding(parser)


def run(arguments: argparse.Namespace) -> Report:
    others = list(takewhile(is_model_or_run, arguments.photos))
    if not (named := arguments.photos[len(others) :]):
        raise UserError(f"{others[-1]} is a model too. Name photos after the models.")
    if arguments.overwrite and not arguments.out:
        raise UserError("--overwrite is for --out. Give that too.")
    models, options = [arguments.model, *others], decoding_options(arguments)
    options["confidence"] = arguments.confidence or bool(arguments.judge)
    return (_write if arguments.out else _print)(arguments, models, named, options)


def _load(arguments: argparse.Namespace, models: list[Path]) -> "Captioner":
    from paracap.trainer.inference.captioner import Captioner

    places = {key: getattr(arguments, key) for key in ("device", "extractor", "weights", "judge")}
    return Captioner.load(models, **places)


def _print(
    arguments: argparse.Namespace, models: list[Path], named: list[Path], options: dict[str, Any]
) -> Report:
    from paracap.trainer.outputs.job import open_or_warn, pictures_in

    paths, opened = list(pictures_in(named)), []

    def readable() -> Iterator[Image.Image]:
        with Progress("Captioning", len(paths), "photos") as progress:
            for path in paths:
                progress.advance()
                if picture := open_or_warn(path):
                    opened.append(str(path))
                    yield picture

    from paracap.trainer.inference.generation import unmet

    files, captions = [], []
    for number, found in enumerate(_load(arguments, models).stream(readable(), **options)):
        if found:
            files.append(opened[number])
            captions.append(found)
        else:
            logging.getLogger(__name__).warning(unmet(opened[number]))
    report = candidates_report(("file", "caption"), files, captions, bool(arguments.n_best))
    return replace(report, failed=len(files) < len(paths))


def _write(
    arguments: argparse.Namespace, models: list[Path], named: list[Path], options: dict[str, Any]
) -> Report:
    from paracap.trainer.artifacts.weights import StoredWeights
    from paracap.trainer.outputs.job import caption_into, choose_output
    from paracap.trainer.outputs.review import ReviewPage
    from paracap.trainer.outputs.side_files import SideFiles

    output = choose_output(arguments.out, named, arguments.overwrite)
    models = [find_model(path, "caption") for path in models]
    captioner, images = _load(arguments, models), shlex.quote(os.path.relpath(output.root))
    text = f"The captions are in {output.path}. They name the photos within {images}."
    if isinstance(output, ReviewPage):
        beam = arguments.beam or captioner.defaults.beam
        options |= {"confidence": True, "n_best": arguments.n_best or beam}
        model = shlex.quote(str(arguments.model))
        text = (
            f"Open {output.path} in a browser, check the captions and save them. Next:\n"
            f"  paracap train --from {model} --data corrected.csv --images {images} --out RUN"
        )
    elif isinstance(output, SideFiles):
        text = f"The captions are in {output.path} files beside the photos."
    sources = [(str(one.resolve()), StoredWeights(one).checksum()) for one in models]
    settings = fingerprint([sources, vars(captioner.defaults), options, arguments.judge])
    counts = caption_into(output, named, partial(captioner.stream, **options), settings)
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    document = {"out": str(output.path), "images": str(output.root), **counts}
    return Report(document, f"Photos: {summary}. {text}", bool(counts["failed"]))
