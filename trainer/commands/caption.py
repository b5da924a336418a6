"""Caption photos."""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import is_folder
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.pictures import BadPictureError, list_pictures, open_picture
from paracap.trainer.artifacts.locations import is_model_or_run
from paracap.trainer.commands.common import (
    Report,
    add_decoding,
    candidates_report,
    decoding_options,
)
from paracap.trainer.commands.extractor_flags import add_extractor_copy

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model folder, or a run")
    parser.add_argument(
        "photos",
        metavar="PHOTO|DIR",
        type=Path,
        nargs="+",
        help="photos, or folders of them; more models may come first, for an ensemble",
    )
    add_extractor_copy(parser)
    add_decoding(parser)


def run(arguments: argparse.Namespace) -> Report:
    others = list(takewhile(is_model_or_run, arguments.photos))
    if len(others) == len(arguments.photos):
        raise UserError(f"{others[-1]} is a model too. Name photos after the models.")
    paths = [path for named in arguments.photos[len(others) :] for path in _pictures_in(named)]
    opened: list[str] = []

    def readable() -> Iterator[Image.Image]:
        with Progress("Captioning", len(paths), "photos") as progress:
            for path in paths:
                progress.advance()
                try:
                    picture = open_picture(path)
                except BadPictureError as error:
                    log.warning(f"No caption for {error}")
                    continue
                opened.append(str(path))
                yield picture

    from paracap.trainer.inference.captioner import Captioner

    captioner = Captioner.load(
        [arguments.model, *others],
        device=arguments.device,
        extractor=arguments.extractor,
        weights=arguments.weights,
    )
    found = captioner.candidates(readable(), **decoding_options(arguments))
    report = candidates_report(("file", "caption"), opened, found, bool(arguments.n_best))
    return replace(report, failed=len(opened) < len(paths))


def _pictures_in(path: Path) -> list[Path]:
    pictures = list_pictures(path) if is_folder(path) else [path]
    if not pictures:
        raise UserError(f"{path} holds no pictures. Name photos, or a folder that has some.")
    return pictures
