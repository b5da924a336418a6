"""Read caption and paraphrase files, whose format is recognised from their content."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.plugins import Registry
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

log = logging.getLogger(__name__)

# By the name that --format takes. They are asked in this order, since a later one's test is looser:
# Karpathy's files also pass COCO's. Plug-ins are asked before all of them.
READERS: Registry[Callable[[], Reader]] = Registry(
    "reader",
    {
        "img2dataset": TarReader,
        "karpathy": KarpathyReader,
        "coco": CocoReader,
        "imagefolder": ImageFolderReader,
        "side-files": SideFileReader,
        "results": ResultsReader,
        "flickr8k": Flickr8kReader,
        "rows": RowReader,
        "paraphrases": ParaphraseReader,
    },
)
_KINDS = {"file": "a file", "folder": "a folder", "tars": "tars"}


def read_captions(paths: Sequence[Path], format_name: str | None = None) -> Reading:
    """Read and merge files, folders and tars. A picture named twice gets the captions of both."""
    sources, merger = find_sources(paths), Merger()
    several = len(sources) > 1
    in_several_folders = len({folder_of(source.path) for source in sources}) > 1
    with _no_cycle_collection():
        while sources:
            source = sources.pop(0)  # Its text is freed before the next is read.
            found = _read(source, format_name)
            if several and not any(image.split for image in found.images):
                _split_by_name(found, source.path, in_several_folders)
            found.note_splits_of_left_out()
            found.excuse_blank_splits()
            merger.add(found, source.path)
        return merger.finish()


@contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """Pause the garbage collector, since reading makes millions of objects and no cycles."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(source: Source, format_name: str | None) -> Reading:
    name = format_name or _recognise(source)
    reader = _create_reader(name)
    if source.kind not in reader.takes:
        raise UserError(
            f"{source.path}: --format {name} reads {_KINDS[reader.takes[0]]}, not "
            f"{_KINDS[source.kind]}. Leave out --format."
        )
    found = reader.read(source)
    found.formats = [name]
    if not found.images:
        cause = "Check that it is the right file."
        if found.left_out:
            cause = f"Mend its entries, such as {found.left_out[0]}."
        elif found.not_paraphrases:
            cause = "All its pairs are labelled 0."
        lack = "holds no paraphrases" if found.text_only else "names no pictures"
        raise UserError(f"{source.path} {lack} that can be used. {cause}")
    return found


def _split_by_name(found: Reading, path: Path, in_several_folders: bool) -> None:
    """Give the images of one of several inputs the split that its name, or its own folder, has."""
    split = split_of_file(path) if in_several_folders else split_in_name(path.stem)
    for image in found.images:
        image.split = split


def _create_reader(name: str) -> Reader:
    create = READERS.load(name)
    try:
        reader = create()
        if reader.takes and set(reader.takes) <= _KINDS.keys():
            return reader
        cause = f"`takes` must name some of {', '.join(_KINDS)}"
    except Exception as error:  # Another package's code may raise anything.
        cause = f"{type(error).__name__}: {error}"
    raise UserError(
        f"The reader plug-in '{name}' is no reader ({cause}). Mend or uninstall its package."
    )


def _plugin_recognises(name: str, source: Source) -> bool:
    """Ask a plug-in about a source. A broken one must not keep other formats from being read."""
    try:
        reader = _create_reader(name)
    except UserError as error:
        log.warning(str(error))
        return False
    try:
        return source.kind in reader.takes and reader.recognises(source)
    except UserError:
        return False  # The source is no text or no JSON, which Paracap's own readers will say.
    except Exception as error:
        log.warning(f"The reader plug-in '{name}' fails on {source.path} ({error!r}).")
        return False


def _recognise(source: Source) -> str:
    """Return the name of the source's format."""
    for name in READERS.usable:
        if name not in READERS.built_in and _plugin_recognises(name, source):
            return name
    for name, create in READERS.built_in.items():
        if source.kind in (reader := create()).takes and reader.recognises(source):
            return name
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
