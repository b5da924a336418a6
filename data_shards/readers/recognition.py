"""The table of readers, and the choice of one by a source's content."""

import logging
from collections.abc import Callable
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.plugins import Registry
from paracap.data_shards.readers.base import Reader
from paracap.data_shards.readers.formats.coco import CocoReader
from paracap.data_shards.readers.formats.flickr8k import Flickr8kReader
from paracap.data_shards.readers.formats.folders import ImageFolderReader
from paracap.data_shards.readers.formats.karpathy import KarpathyReader
from paracap.data_shards.readers.formats.lines import LineReader, SentenceReader
from paracap.data_shards.readers.formats.paraphrases import ParaphraseReader
from paracap.data_shards.readers.formats.photo_tags import PhotoTagReader
from paracap.data_shards.readers.formats.results import ResultsReader
from paracap.data_shards.readers.formats.rows import RowReader
from paracap.data_shards.readers.formats.side_files import SideFileReader
from paracap.data_shards.readers.formats.tars import TarReader
from paracap.data_shards.readers.json_text import starts_as_json
from paracap.data_shards.readers.reading import printable, shown
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.tables.roles import refusal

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
        "photo-tags": PhotoTagReader,
        "results": ResultsReader,
        "flickr8k": Flickr8kReader,
        "rows": RowReader,
        "paraphrases": ParaphraseReader,
        "lines": LineReader,
        "sentences": SentenceReader,
    },
)
KINDS = {"file": "a file", "folder": "a folder", "tars": "tars"}
_FILES_SHOWN = 10


def create_reader(name: str) -> Reader:
    create = READERS.load(name)
    try:
        reader = create()
        if reader.takes and set(reader.takes) <= KINDS.keys():
            return reader
        cause = f"`takes` must name some of {', '.join(KINDS)}"
    except Exception as error:  # Another package's code may raise anything.
        cause = f"{type(error).__name__}: {error}"
    raise UserError(
        f"The reader plug-in '{name}' is no reader ({cause}). Mend or uninstall its package."
    )


def _plugin_recognises(name: str, source: Source) -> bool:
    """Ask a plug-in about a source. A broken one must not keep other formats from being read."""
    try:
        reader = create_reader(name)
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


def plugin_format(source: Source) -> str | None:
    plugins = (name for name in READERS.usable if name not in READERS.built_in)
    return next((name for name in plugins if _plugin_recognises(name, source)), None)


def built_in_format(source: Source) -> str | None:
    for name, create in READERS.built_in.items():
        if source.kind in (reader := create()).takes and reader.recognises(source):
            return name
    return None


def recognise(source: Source) -> str:
    """Return the name of the source's format."""
    if name := plugin_format(source):
        return name
    if source.kind == "file" and not source.is_json:
        _refuse_false_tables(source)
    if name := built_in_format(source):
        return name
    if source.kind == "folder":
        raise _unknown_folder(source)
    lines = [line for line in source.text[:10_000].split("\n") if line.strip()]
    if source.table:
        raise refusal(source.table, source.options, source.name)
    start = f"It starts with {shown(lines[0])}" if lines else "It is empty"
    raise UserError(
        f"{source.name} is not a caption file that Paracap knows. {start}. Give a table or JSON "
        "with pictures and captions, or name one of the other formats with --format."
    )


def _refuse_false_tables(source: Source) -> None:
    """Refuse markup, and JSON below a comment, some of whose lines could pass for a table."""
    if source.text[:100].lstrip().lower().startswith(("<?xml", "<!doctype", "<html")):
        raise UserError(f"{source.path} is XML or a web page. Export its captions as CSV or JSON.")
    lines = [line for line in source.text[:10_000].split("\n") if line.strip()]
    is_closed = source.text[-100:].rstrip("` \n").endswith(("]", "}"))
    if is_closed and any(starts_as_json("".join(lines[n : n + 2])) for n in range(1, 10)):
        raise UserError(f"{source.path} has text above its JSON: {shown(lines[0])}. Delete it.")


def _unknown_folder(folder: Source) -> UserError:
    files: list[Path] = folder.caption_files
    if not files:
        return UserError(
            f"{folder.path} is a folder without a caption file, tars, pictures with .txt files of "
            "the same name, or pictures with captions in their EXIF or XMP. Name the caption file "
            "itself."
        )
    listed = "".join(f"\n  {printable(str(path))}" for path in files[:_FILES_SHOWN])
    return UserError(
        f"{folder.path} has {len(files):,} files that may hold captions, such as:{listed}\nName "
        f"the caption file itself, with --images {folder.path} if the pictures are there too. For "
        "captions in the pictures' EXIF or XMP, give --format photo-tags."
    )
