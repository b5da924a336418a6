"""Inputs that hold other inputs, or whose rows are not text: workbooks, Parquet and folders."""

import logging
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.containers.parallel import is_name_list, join_parallel
from paracap.data_shards.readers.containers.parquet import (
    PARQUET_MARK,
    EmbeddedPictures,
    ParquetSource,
)
from paracap.data_shards.readers.containers.workbook import WORKBOOK_MARKS, sheets_of
from paracap.data_shards.readers.formats.folders import metadata_files
from paracap.data_shards.readers.formats.side_files import SideFileReader
from paracap.data_shards.readers.recognition import (
    READERS,
    built_in_format,
    create_reader,
    plugin_format,
)
from paracap.data_shards.readers.source import Source

log = logging.getLogger(__name__)

_TOKEN_FILE = "Flickr8k.token.txt"


def open_containers(sources: list[Source]) -> list[Source]:
    """Replace each container by the sources in it, unless a plug-in reads it as it is."""
    pictures = EmbeddedPictures()
    return _with_parallel_files([part for one in sources for part in _contents(one, pictures)])


def _contents(source: Source, pictures: EmbeddedPictures) -> list[Source]:
    if source.kind != "folder" and not source.head.startswith((PARQUET_MARK, *WORKBOOK_MARKS)):
        return [source]
    source.format = source.format or plugin_format(source)
    if source.format and source.format not in READERS.built_in:
        return [source]
    if source.head.startswith(PARQUET_MARK):
        return [ParquetSource(source, pictures)]
    if source.kind == "file":
        return sheets_of(source)
    inner = (Source(path, options=source.options) for path in _tables_in(source))
    found = [part for one in inner for part in _contents(one, pictures)]
    for part in found:
        part.pictures = source.path
    return found or [source]


def _tables_in(folder: Source) -> list[Path]:
    """Return the files that hold a folder's captions, or none if it is read as a folder."""
    if folder.format and "folder" in create_reader(folder.format).takes:
        return []
    if (token_file := folder.path / _TOKEN_FILE) in folder.files:
        return [token_file]
    if metadata_files(folder) or SideFileReader().recognises(folder):
        return []
    if parquet := [path for path in folder.files if path.suffix.lower() == ".parquet"]:
        return parquet
    candidates = folder.caption_files
    token_files = [path for path in candidates if path.name == _TOKEN_FILE]
    if len(found := token_files or candidates) == 1:
        log.info(f"The captions of {folder.path} are read from {found[0]}.")
        return found
    return []


def _with_parallel_files(sources: list[Source]) -> list[Source]:
    plain = [source for source in sources if type(source) is Source and not source.format]
    names = [source for source in plain if is_name_list(source) and not plugin_format(source)]
    if not names:
        return sources
    texts = [source for source in plain if source not in names and _is_only_text(source)]
    others = [source for source in sources if source not in (*names, *texts)]
    return [*others, *join_parallel(names, texts, sources)]


def _is_only_text(source: Source) -> bool:
    try:
        return source.kind == "file" and built_in_format(source) in ("sentences", None)
    except UserError:  # It is raised again when the source is read.
        return False
