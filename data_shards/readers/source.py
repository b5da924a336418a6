"""One input, which several readers may look at: a file, a folder, or a list of tars."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import COMPRESSED, list_files
from paracap.data_shards.readers.json_text import (
    describe_fault,
    is_json_lines,
    parse_document,
    parse_value,
    starts_as_json,
)
from paracap.data_shards.readers.reading import Reading, shown
from paracap.data_shards.readers.tables.columns import Columns, Row, find_columns
from paracap.data_shards.readers.tables.layout import Layout, find_layout
from paracap.data_shards.readers.tables.table import Table
from paracap.data_shards.readers.text import TextFile, read_text

Kind = Literal["file", "folder", "tars"]

_ENTRIES_PROBED = 100
_BINARY_KINDS = {  # By a file's first bytes.
    **COMPRESSED,
    b"PK\x03\x04": "a zip or Excel file. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel file. Save the sheet as CSV",
    b"PAR1": "a Parquet file. Save its columns of pictures and captions as CSV",
    b"\xff\xd8\xff": "a picture. Name a caption file, or a folder of pictures with side files",
    b"\x89PNG": "a picture. Name a caption file, or a folder of pictures with side files",
}


def binary_kind(path: Path) -> str | None:
    """Say what a file is and what to do with it, if it is of a known kind that is not text."""
    if not path.is_file():  # A pipe can be read only once.
        return None
    with path.open("rb") as stream:
        head = stream.read(16)
    return next((kind for mark, kind in _BINARY_KINDS.items() if head.startswith(mark)), None)


def _without_tokens(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop Karpathy's tokens, which repeat the raw text and would take most of the memory."""
    if "tokens" in entry and entry.get("raw"):
        del entry["tokens"]
    return entry


class Source(TextFile):
    """An input. Its text, JSON and header are worked out when a reader first asks for them."""

    def __init__(self, path: Path, tars: Sequence[Path] = ()) -> None:
        super().__init__(path)
        self.tars = tars
        self.kind: Kind = "tars" if tars else "folder" if path.is_dir() else "file"

    @cached_property
    def text(self) -> str:
        # This is refused only now, since a plug-in may read such a file by its path.
        if kind := binary_kind(self.path):
            raise UserError(f"{self.path} is {kind}.")
        return read_text(self.path)

    @cached_property
    def files(self) -> list[Path]:
        """All the files below a folder, without hidden ones."""
        return list_files(self.path)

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

    def entries(self, found: Reading) -> Iterator[tuple[str, Any]]:
        """Yield the values of JSON Lines, or of a JSON list, each with its place."""
        path, document = str(self.path), self.json
        if self._is_json_lines:
            for number, line in enumerate(self.text.split("\n"), 1):
                try:
                    if line.strip():
                        yield f"{path}, line {number}", parse_value(line)
                except ValueError as error:
                    found.leave_out("caption", f"{path}, line {number}", describe_fault(error))
        elif isinstance(document, list) and not any(isinstance(v, str) for v in document[:1]):
            yield from ((f"{path}, entry {n}", entry) for n, entry in enumerate(document))
        elif document is not None:
            yield f"{path}, line 1", document

    @cached_property
    def first_entries(self) -> list[Any]:
        return [entry for _, entry in islice(self.entries(Reading()), _ENTRIES_PROBED)]

    @cached_property
    def _layout(self) -> Layout | None:
        return find_layout(self.text)

    @cached_property
    def header(self) -> tuple[str, ...]:
        """A table's header, or the keys of the first JSON rows."""
        if not self.is_json:
            return self._layout.header if self._layout else ()
        keys = (key for entry in self.first_entries if isinstance(entry, dict) for key in entry)
        return tuple(dict.fromkeys(keys))

    @property
    def columns(self) -> Columns:
        return find_columns(self.header)

    def rows(self, found: Reading) -> Iterator[tuple[str, Row]]:
        """Yield the rows of a table or of JSON, each with its place."""
        if not self.is_json:
            if self._layout is None:
                raise UserError(
                    f"{self.path} has no header that Paracap knows. Name its columns image and "
                    "caption, or sentence1, sentence2 and label."
                )
            yield from Table(self.path, self.text, self._layout).rows(found)
            return
        for place, entry in self.entries(found):
            if isinstance(entry, list):
                yield place, {"sentences": entry}
            elif isinstance(entry, dict):
                values, columns = list(entry.values()), find_columns(tuple(entry))
                yield place, {role: [values[n] for n in columns[role]] for role in columns}
            else:
                found.leave_out("caption", place, f"{shown(entry)} is neither object nor list")
