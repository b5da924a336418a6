"""The flags that choose an extractor."""

import argparse
from pathlib import Path

from paracap.data_shards.extractors import (
    DEFAULT_EXTRACTOR,
    DEFAULT_GRID,
    DEFAULT_RESOLUTION,
    ExtractorOptions,
)
from paracap.data_shards.extractors.base import DEFAULT_REGIONS
from paracap.data_shards.load.storage import parse_place
from paracap.trainer.commands.common import count


def add_extractor_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("extractor").add_argument
    add(
        "--extractor",
        metavar="NAME",
        default=DEFAULT_EXTRACTOR,
        help="a backbone, DETR or a vision-language model, by hub name or folder; a detectron2 "
        "config; or a plug-in (default: %(default)s)",
    )
    add(
        "--resolution",
        type=count,
        help=f"pixels a side; a detector's short side (default: {DEFAULT_RESOLUTION}; "
        "for other extractors, their own)",
    )
    add("--grid", type=count, help=f"a backbone's regions a side (default: {DEFAULT_GRID})")
    add(
        "--regions",
        metavar="N|MIN-MAX",
        type=_count_or_range,
        help="a detector's boxes for each picture, such as 36 (default: {}-{})".format(
            *DEFAULT_REGIONS
        ),
    )
    add("--weights", metavar="FILE", type=Path, help="the checkpoint of a detectron2 config")
    add(
        "--tiles",
        action="store_true",
        default=None,
        help="let SmolVLM or Idefics3 also see each picture as up to 16 enlarged tiles",
    )
    add(
        "--store",
        choices=("vectors", "pictures"),
        help="for a vision-language model: its vision side's vectors, or the resized pictures "
        "(default: the vectors, unless they are very large)",
    )


def add_reuse(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reuse",
        metavar="DATA",
        type=parse_place,
        action="append",
        default=[],
        help="take the features of pictures that these shards have already; may be repeated",
    )


def add_extractor_copy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--extractor", metavar="DIR", help="a local copy of the model's extractor")
    parser.add_argument(
        "--weights", metavar="FILE", type=Path, help="the checkpoint of its detectron2 extractor"
    )


def extractor_options(arguments: argparse.Namespace) -> ExtractorOptions:
    """Return the options that the flags choose, which are the defaults if none was given."""
    return ExtractorOptions(
        arguments.extractor,
        arguments.resolution,
        arguments.grid,
        arguments.regions,
        arguments.weights,
        arguments.tiles,
        arguments.store,
    )


def _count_or_range(text: str) -> tuple[int, int]:
    ends = text.split("-")
    if len(ends) > 2 or not all(map(str.isdecimal, ends)) or not 0 < int(ends[0]) <= int(ends[-1]):
        raise argparse.ArgumentTypeError(f"'{text}' is no count or range, like 36 or 10-100")
    return int(ends[0]), int(ends[-1])
