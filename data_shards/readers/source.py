"""One input, which several readers may look at: a file, a folder, or a list of tars."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import COMPRESSED, first_bytes, is_folder, list_files
from paracap.data_shards.readers.json_text import (
    describe_fault,
    is_json_lines,
    parse_document,
    parse_value,
    starts_as_json,
)
from paracap.data_shards.readers.options import NO_OPTIONS, ReadOptions
from paracap.data_shards.readers.reading import BrokenEntryError, Reading
from paracap.data_shards.readers.tables.columns import Column, Columns, Row
from paracap.data_shards.readers.tables.json_rows import json_rows
from paracap.data_shards.readers.tables.layout import Layout, find_layout
from paracap.data_shards.readers.tables.nested import columns_of
from paracap.data_shards.readers.tables.roles import Roles, choose_roles
from paracap.data_shards.readers.tables.shapes import Reshape, entries_of, find_reshape
from paracap.data_shards.readers.tables.table import Table
from paracap.data_shards.readers.text import TextFile, read_text

log = logging.getLogger(__name__)

Kind = Literal["file", "folder", "tars"]

NO_CAPTIONS = ("readme", "license", "licence", "classes")  # The stems of such files.
_CAPTION_FILES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".gz", ".xlsx", ".xls", ".ods"}
_ENTRIES_PROBED = 100
_HEAD_BYTES = 4096
_PICTURE = "a picture. Name a caption file, or a folder of pictures"
_BINARY_KINDS = {  # By a file's first bytes.
    **COMPRESSED,
    b"PK\x03\x04": "a zip or Excel file, where text is expected. Save it as CSV or JSON",
    b"PAR1": "a Parquet file, where text is expected. Save it as CSV or JSON",
    b"\xff\xd8\xff": _PICTURE,
    b"\x89PNG": _PICTURE,
}


def _without_tokens(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop Karpathy's tokens, which repeat the raw text and would take most of the memory."""
    if "tokens" in entry and entry.get("raw"):
        del entry["tokens"]
    return entry


class Source(TextFile):
    """An input. Its text, JSON and header are worked out when a reader first asks for them."""

    is_sheet = False

    def __init__(
        self, path: Path, tars: Sequence[Path] = (), options: ReadOptions = NO_OPTIONS
    ) -> None:
        super().__init__(path)
        self.name, self.tars, self.options = str(path), tars, options
        self.kind: Kind = "tars" if tars else "folder" if is_folder(path) else "file"
        self.format = options.format  # If it is known without a look at the content.
        self.split: str | None = None  # For its pictures, if their rows give none.
        self.pictures: Path | None = None  # The folder in which this file was found.

    @cached_property
    def head(self) -> bytes:
        """The first bytes of a file, after gzip is undone."""
        return first_bytes(self.path, _HEAD_BYTES) if self.kind == "file" else b""

    @cached_property
    def binary_kind(self) -> str | None:
        """What a file is and what to do with it, if it is of a known kind that is not text."""
        return next(
            (kind for mark, kind in _BINARY_KINDS.items() if self.head.startswith(mark)), None
        )

    @cached_property
    def text(self) -> str:
        # This is refused only now, since a plug-in may read such a file by its path.
        if self.binary_kind:
            raise UserError(f"{self.path} is {self.binary_kind}.")
        return read_text(self.path)

    @cached_property
    def files(self) -> list[Path]:
        """All the files below a folder, without hidden ones."""
        return list_files(self.path)

    @cached_property
    def caption_files(self) -> list[Path]:
        """Those of a folder's files whose names say that they may hold captions."""
        files = (path for path in self.files if path.suffix.lower() in _CAPTION_FILES)
        return [p for p in files if p.stem.lower() not in NO_CAPTIONS and p.name[:2] != "~$"]

    @cached_property
    def _is_json_lines(self) -> bool:
        return is_json_lines(self.text)

    @cached_property
    def json(self) -> Any:
        """The parsed document, or None for JSON Lines and all that is not JSON."""
        if self._is_json_lines or not starts_as_json(self.text):
            return None
        return parse_document(self.text, self.path, _without_tokens)

    @property
    def is_json(self) -> bool:
        return self._is_json_lines or self.json is not None

    def stored_entries(self, found: Reading) -> Iterator[tuple[str, Any]]:
        """Yield the values of JSON Lines, or the rows of a JSON document, each with its place."""
        if self._is_json_lines:
            for number, line in enumerate(self.text.split("\n"), 1):
                try:
                    if line.strip():
                        yield f"{self.name}, line {number}", parse_value(line)
                except ValueError as error:
                    found.leave_out("caption", f"{self.name}, line {number}", describe_fault(error))
        elif self.json is not None:
            yield from entries_of(self.json, self.name)

    @cached_property
    def _first_stored(self) -> list[tuple[str, Any]]:
        return list(islice(self.stored_entries(Reading()), _ENTRIES_PROBED))

    @cached_property
    def _reshape(self) -> Reshape | None:
        return find_reshape([entry for _, entry in self._first_stored])

    def _reshaped(
        self, entries: Iterable[tuple[str, Any]], found: Reading
    ) -> Iterator[tuple[str, Any]]:
        reshape = self._reshape
        for place, entry in entries:
            try:
                yield place, reshape(entry, place, found) if reshape else entry
            except BrokenEntryError as error:
                found.leave_out("caption", place, error.reason)

    def entries(self, found: Reading) -> Iterator[tuple[str, Any]]:
        """Yield the stored entries, with chats and Label Studio's tasks as plain rows."""
        return self._reshaped(self.stored_entries(found), found)

    @cached_property
    def first_entries(self) -> list[Any]:
        return [entry for _, entry in self._reshaped(self._first_stored, Reading())]

    @cached_property
    def _layout(self) -> Layout | None:
        named = [name for names in self.options.columns.values() for name in names]
        return find_layout(self.text, named)

    @cached_property
    def table(self) -> list[Column]:
        """The columns of a table, or the paths in the first JSON rows."""
        if self.is_json:
            return columns_of(self.first_entries)
        if self._layout is None:
            return []
        return Table(self.name, self.text, self._layout, self._layout.columns).first_values()

    @cached_property
    def header(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.table)

    @cached_property
    def _roles(self) -> Roles:
        return choose_roles(self.table, self.options, self.name) if self.table else Roles({})

    @property
    def columns(self) -> Columns:
        return self._roles.columns

    def rows(self, found: Reading, columns: Columns | None = None) -> Iterator[tuple[str, Row]]:
        """Yield the rows of a table or of JSON, each with its place.

        `columns` overrules the roles that were chosen.
        """
        if columns is None:
            columns = self.columns
            for doubt in self._roles.doubts:
                log.warning(doubt)
        if self.is_json:
            return json_rows(self.entries(found), self.table, columns, self.options, found)
        if self._layout is None:
            raise UserError(
                f"{self.name} has no columns. Separate them by tabs, commas, semicolons or bars, "
                "or leave out --format."
            )
        return Table(self.name, self.text, self._layout, columns, self.is_sheet).rows(found)
