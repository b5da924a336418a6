"""Caption and paraphrase files, recognised by their content."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.readers.base import Reader
from paracap.data_shards.readers.formats.coco import CocoReader
from paracap.data_shards.readers.formats.flickr8k import Flickr8kReader
from paracap.data_shards.readers.formats.folders import ImageFolderReader, SideFileReader
from paracap.data_shards.readers.formats.karpathy import KarpathyReader
from paracap.data_shards.readers.formats.paraphrases import ParaphraseReader
from paracap.data_shards.readers.formats.results import ResultsReader
from paracap.data_shards.readers.formats.rows import RowReader
from paracap.data_shards.readers.formats.tars import TarReader
from paracap.data_shards.readers.inputs import find_sources
from paracap.data_shards.readers.json_text import starts_as_json
from paracap.data_shards.readers.merging import Merger
from paracap.data_shards.readers.reading import Reading, shown
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import folder_of, split_in_name, split_of_file

# Asked in this order, since a later one's test is looser: Karpathy's files also pass COCO's.
READERS: tuple[Reader, ...] = (
    TarReader(),
    KarpathyReader(),
    CocoReader(),
    ImageFolderReader(),
    SideFileReader(),
    ResultsReader(),
    Flickr8kReader(),
    RowReader(),
    ParaphraseReader(),
)
_KINDS = {"text": "a text file", "folder": "a folder", "tars": "tars"}


def read_captions(paths: Sequence[Path], format_name: str | None = None) -> Reading:
    """Read and merge files, folders and tars. A picture named twice gets the captions of both."""
    sources, merger = find_sources(paths), Merger()
    several = len(sources) > 1
    apart = len({folder_of(source.path) for source in sources}) > 1
    with _no_cycle_collection():
        while sources:
            source = sources.pop(0)  # Its text is freed before the next is read.
            found = _read(source, format_name)
            if several and not any(image.split for image in found.images):
                _split_by_name(found, source.path, apart)
            found.excuse_blank_splits()
            merger.add(found, source.path)
        return merger.finish()


@contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """Reading makes millions of objects and no cycles, so the collector would only cost time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(source: Source, format_name: str | None) -> Reading:
    reader = _named_reader(source, format_name) if format_name else _recognise(source)
    found = reader.read(source)
    found.formats = [reader.name]
    if not found.images:
        cause = "Check that it is the right file."
        if found.left_out:
            cause = f"Mend its entries, such as {found.left_out[0]}."
        elif found.not_paraphrases:
            cause = "All its pairs are labelled 0."
        lack = "holds no paraphrases" if found.text_only else "names no pictures"
        raise UserError(f"{source.path} {lack} that can be used. {cause}")
    return found


def _split_by_name(found: Reading, path: Path, apart: bool) -> None:
    """Beside other inputs, train.csv names its split, and so does a folder that not all share."""
    split = split_of_file(path) if apart else split_in_name(path.stem)
    for image in found.images:
        image.split = split


def _named_reader(source: Source, name: str) -> Reader:
    readers = {reader.name: reader for reader in READERS}
    if name not in readers:
        raise UserError(f"Unknown caption format '{name}'. {suggest(name, readers)}")
    if source.kind not in readers[name].takes:
        raise UserError(
            f"{source.path}: --format {name} reads {_KINDS[readers[name].takes[0]]}, not "
            f"{_KINDS[source.kind]}. Leave out --format."
        )
    return readers[name]


def _recognise(source: Source) -> Reader:
    for reader in READERS:
        if source.kind in reader.takes and reader.recognises(source):
            return reader
    if source.kind == "folder":
        raise UserError(
            f"{source.path} is a folder without metadata.jsonl, metadata.csv, tars, or pictures "
            "with .txt files of the same name. Name the caption file itself."
        )
    lines = [line for line in source.text[:10_000].split("\n") if line.strip()]
    if not source.is_json and any(map(starts_as_json, lines[1:10])):
        raise UserError(f"{source.path} has text above its JSON: {shown(lines[0])}. Delete it.")
    start = f"It starts with {shown(lines[0])}" if lines else "It is empty"
    raise UserError(
        f"{source.path} is not a caption file that Paracap knows. {start}. Give a table or JSON "
        "Lines with image and caption, or with sentence1, sentence2 and label; COCO or Karpathy "
        "JSON; Flickr8k's token file; or a JSON list of paraphrases a line."
    )
