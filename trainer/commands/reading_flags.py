"""The flags that say how to read caption files, which every command that reads them has."""

import argparse
from dataclasses import fields

from paracap.data_shards.readers import READERS
from paracap.data_shards.readers.options import ReadOptions


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading caption files (default: by their content)"
    ).add_argument
    add("--format", choices=READERS.names(), help="the format of the caption files")
    add(
        "--image-column",
        metavar="COLUMN",
        help="the column with the pictures: its name, its number, or a path in JSON such as "
        "photos[].file",
    )
    add(
        "--caption-column",
        metavar="COLUMN",
        action="append",
        default=[],
        help="the column with the captions; may be repeated",
    )
    add("--split-column", metavar="COLUMN", help="the column with train, val or test")
    add("--id-column", metavar="COLUMN", help="the column with the ids of results and features")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add(
        "--keep-pairs",
        metavar="RULE",
        help="which pairs of sentences are paraphrases: COLUMN=VALUE, 'COLUMN>=NUMBER' or all",
    )
    add("--caption-extension", metavar=".EXT", help="the extension of the side files to read")
    add(
        "--caption-lines",
        choices=("separate", "joined"),
        help="whether each line of a side file is a caption, or the whole file is one",
    )


def reading_options(arguments: argparse.Namespace) -> ReadOptions:
    values = {field.name: getattr(arguments, field.name) for field in fields(ReadOptions)}
    values["caption_column"] = tuple(arguments.caption_column)
    return ReadOptions(**values)
