"""Turn captions and pictures into tar shards of features."""

import argparse
import shlex
from pathlib import Path

from data_shards.errors import UserError
from data_shards.extractors import build_extractor
from data_shards.readers import READERS, read_captions
from data_shards.splits import complete_splits
from data_shards.writer import ShardOptions, write_shards, write_text_shards
from trainer.commands.common import Report, add_device, count
from trainer.commands.extractor_flags import add_extractor_flags, extractor_options
from trainer.commands.inspect import describe_data, outline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "captions",
        metavar="CAPTIONS",
        type=Path,
        nargs="+",
        help="Flickr8k, COCO or Karpathy files",
    )
    add("--images", metavar="DIR", type=Path, help="the pictures, at any depth")
    add("--text", action="store_true", help="store the sentences alone, as paraphrases")
    add("--out", metavar="DATA", type=Path, required=True, help="the folder for the shards")
    add_extractor_flags(parser)
    add_device(parser)
    add("--format", choices=[reader.name for reader in READERS], help="default: by the content")
    add("--new-splits", action="store_true", help="ignore the files' splits, and make new ones")
    add(
        "--shard-size",
        type=count,
        default=ShardOptions.shard_size,
        help="images in a tar (default: %(default)s)",
    )
    add(
        "--max-left-out",
        metavar="SHARE",
        type=float,
        default=ShardOptions.max_left_out,
        help="fail if a larger share of pictures or captions is unusable (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> Report:
    if not 0 <= arguments.max_left_out < 1:
        raise UserError("--max-left-out is a share: at least 0 and below 1, such as 0.2.")
    captions = read_captions(arguments.captions, arguments.format)
    complete_splits(captions.images, arguments.new_splits)
    extractor = (extractor_options(arguments), arguments.device)
    options = ShardOptions(arguments.shard_size, arguments.max_left_out)
    if text := arguments.text or captions.text_only:
        write_text_shards(captions, arguments.out, options)
    elif arguments.images is None:
        raise UserError("Give --images the folder of pictures, or --text to do without them.")
    else:
        write_shards(
            captions, arguments.images, lambda: build_extractor(*extractor), arguments.out, options
        )
    facts = describe_data(arguments.out)
    data, splits = shlex.quote(str(arguments.out)), facts["splits"]
    following = "train" if "train" in splits else f"evaluate MODEL --split {min(splits)}"
    following = f"train --data DATA --text {data}" if text else f"{following} --data {data}"
    return Report(facts, f"{outline(facts)}\n\nNext: paracap {following}")
