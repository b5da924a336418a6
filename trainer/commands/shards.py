"""Turn captions, and pictures or features, into tar shards."""

import argparse
import logging
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from paracap.data_shards.build.changes import Changes
from paracap.data_shards.build.processes import visible_gpus
from paracap.data_shards.build.sources.sentences import SentenceVectorSource
from paracap.data_shards.build.writer import (
    ShardOptions,
    write_feature_shards,
    write_shards,
    write_text_shards,
)
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import (
    ExtractorOptions,
    build_extractor,
    build_text_tower,
    check_text_tower,
    restore_extractor,
)
from paracap.data_shards.extractors.base import PICTURES, VISION_LANGUAGE
from paracap.data_shards.features import FORMATS
from paracap.data_shards.format.manifest import Manifest
from paracap.data_shards.format.records import MOST_REGIONS, CaptionSet
from paracap.data_shards.inspection.figures import data_counts
from paracap.data_shards.inspection.outline import outline
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.splits import complete_splits
from paracap.trainer.commands.common import Report, add_device, add_part, count
from paracap.trainer.commands.extractor_flags import (
    add_extractor_flags,
    add_reuse,
    extractor_options,
)
from paracap.trainer.commands.reading_flags import add_reading_flags, reading_options

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("captions", metavar="CAPTIONS", type=Path, nargs="+", help="files, folders or tars")
    add("--images", metavar="DIR", type=Path, help="the pictures, at any depth")
    source = parser.add_mutually_exclusive_group().add_argument
    source(
        "--features",
        metavar="PATH",
        type=Path,
        nargs="+",
        action="extend",
        help="features that you have: bottom-up TSV, folders of npz or npy, or HDF5",
    )
    source("--text", action="store_true", help="store the sentences alone, as paraphrases")
    add(
        "--vectors",
        metavar="N",
        type=count,
        help="with --text, add the extractor's vectors of the first N sentences of each set, for "
        "the recipes text-only and text-first",
    )
    add("--out", metavar="DATA", type=Path, required=True, help="the folder to make, or to update")
    add("--feature-format", choices=FORMATS, help="default: by the content")
    add("--match-features", choices=("id", "file"), help="what the features are named by")
    add("--new-splits", action="store_true", help="ignore the files' splits, and make new ones")
    add(
        "--shard-size",
        type=count,
        default=ShardOptions.shard_size,
        help="images in a tar (default: %(default)s)",
    )
    add_reading_flags(parser)
    add_extractor_flags(parser)
    add_reuse(parser)
    _add_bad_input_flags(parser)
    add_device(parser)
    add = parser.add_argument_group("dividing the work").add_argument
    add("--processes", metavar="N", type=count, help="default: one for each GPU, or else 1")
    add_part(parser, "make the I-th of N parts of the shards; the last to end finishes the folder")


def _add_bad_input_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("bad input").add_argument
    add(
        "--max-left-out",
        metavar="SHARE",
        type=float,
        default=ShardOptions.max_left_out,
        help="fail if a larger share of pictures, captions or rows is bad (default: %(default)s)",
    )
    add("--strict", action="store_true", help="fail at the first")
    add(
        "--allow-removal",
        action="store_true",
        help="let an update of DATA drop pictures that have gone missing, or most of its images",
    )


def run(arguments: argparse.Namespace) -> Report:
    _check_flags(arguments)
    captions = read_captions(arguments.captions, reading_options(arguments))
    complete_splits(captions.images, arguments.new_splits)
    if arguments.new_splits:
        captions.left_out = [replace(fault, split=None) for fault in captions.left_out]
    changes: list[Changes] = []
    manifest, data = _write(captions, arguments, changes.append), shlex.quote(str(arguments.out))
    if not manifest.complete:
        part = f"{arguments.part.number}/{arguments.part.count}"
        return Report(
            {"kind": "part", "part": part},
            f"Part {part} is done. The last part to end finishes {data}; so does this command "
            "without --part.",
        )
    dataset = Dataset(arguments.out)
    dataset.check_files(dataset.manifest.splits)
    facts = data_counts(dataset) | ({"changes": changes[0].counts()} if changes else {})
    if manifest.extractor is None:
        following = f"train --data DATA --text {data}"
    elif dataset.text_tower:
        following = f"train --recipe text-only --text {data}"
    elif "train" in manifest.splits:
        following = f"train --data {data}"
        if manifest.extractor["kind"] == VISION_LANGUAGE:
            following += f" --from {shlex.quote(manifest.extractor['name'])}"
        elif manifest.extractor["kind"] == PICTURES:
            following += " --from MODEL"
    else:
        following = f"evaluate MODEL --split {min(manifest.splits)} --data {data}"
    return Report(facts, f"{outline(facts)}\n\nNext: paracap {following}")


def _check_flags(arguments: argparse.Namespace) -> None:
    if not 0 <= arguments.max_left_out < 1:
        raise UserError("--max-left-out is a share: at least 0 and below 1, such as 0.2.")
    if arguments.feature_format and not arguments.features:
        raise UserError("--feature-format is the format of --features. Give that too.")
    if arguments.text and arguments.images:
        raise UserError("With --text, no picture is read. Leave out --images.")
    extractor = extractor_options(arguments)
    extracts = extractor != ExtractorOptions() or arguments.device or arguments.reuse
    if arguments.vectors:
        if not arguments.text or arguments.reuse:
            raise UserError("--vectors needs --text, and does not go with --reuse.")
        if extractor != ExtractorOptions(extractor.name):
            raise UserError("With --vectors, give only --extractor of the extractor's flags.")
        check_text_tower(extractor.name)
    elif (arguments.features or arguments.text) and extracts:
        flag = "--text" if arguments.text else "--features"
        raise UserError(
            f"With {flag}, nothing is extracted. Leave out the extractor's flags and --device"
            f"{', and --reuse' if arguments.reuse else ''}."
        )
    if max((extractor.grid or 0) ** 2 + 1, *(extractor.regions or (0,))) > MOST_REGIONS:
        raise UserError(
            f"A picture can have at most {MOST_REGIONS:,} regions. Lower --grid or --regions."
        )


def _write(
    captions: CaptionSet, arguments: argparse.Namespace, review: Callable[[Changes], None]
) -> Manifest:
    out, pictures = arguments.out, arguments.images
    limit = 0 if arguments.strict else arguments.max_left_out
    options = ShardOptions(
        arguments.shard_size,
        limit,
        arguments.part,
        arguments.processes or 1,
        allow_removal=arguments.allow_removal,
        review=review,
    )
    if captions.text_only and (arguments.features or pictures):
        log.warning("The sentences name no pictures, so --images and --features are not used.")
    if arguments.vectors:
        tower = partial(build_text_tower, arguments.extractor, arguments.device)
        source = SentenceVectorSource(tower, arguments.vectors)
        return write_text_shards(captions, out, _on_gpus(options, arguments), source)
    if arguments.text or captions.text_only:
        return write_text_shards(captions, out, options)
    if features := arguments.features:
        return write_feature_shards(
            captions,
            features,
            out,
            options,
            format_name=arguments.feature_format,
            match_by=arguments.match_features,
            pictures=pictures,
        )
    if pictures is None and not any(image.location for image in captions.images):
        raise UserError(
            "Give --images the folder of pictures, or --features their features, or --text to do "
            "without both."
        )
    load = partial(build_extractor, extractor_options(arguments), arguments.device)
    if arguments.reuse and extractor_options(arguments) == ExtractorOptions():
        load = partial(restore_extractor, Dataset(arguments.reuse[0]).extractor, arguments.device)
    return write_shards(
        captions, pictures, load, out, _on_gpus(options, arguments), arguments.reuse
    )


def _on_gpus(options: ShardOptions, arguments: argparse.Namespace) -> ShardOptions:
    from paracap.data_shards.common.gpus import require_usable_gpu

    if arguments.device in (None, "cuda"):
        require_usable_gpu()
        if gpus := visible_gpus():
            return replace(options, processes=arguments.processes or len(gpus), gpus=gpus)
    return options
