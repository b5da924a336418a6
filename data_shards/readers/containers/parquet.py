"""A Parquet file as a source of rows. It is streamed, and its pictures stay where they are."""

import hashlib
import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from paracap.data_shards.common.archives import check_unpacked_size
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.parquet_pictures import open_parquet, rows_of
from paracap.data_shards.format.records import Location
from paracap.data_shards.readers.reading import Reading
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import split_of_file
from paracap.data_shards.readers.tables.columns import Embedded, is_picture_name, name_rank

PARQUET_MARK = b"PAR1"
_PICTURE = re.compile(
    rb"(?s)\xff\xd8|\x89PNG|GIF8|RIFF....WEBP|BM|II\*|MM\0|....(ftyp|jP  )|P[1-6]\s"
)
_LEAST_ROW_BYTES = 20  # Parquet can store a billion equal rows in a few bytes.


class EmbeddedPictures:
    """Names the pictures of all Parquet files, so that rows with the same one are joined."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Embedded] = {}
        self._names: set[str] = set()

    def get(self, content: bytes, name: str, place: Location) -> Embedded:
        digest = hashlib.sha256(content).hexdigest()[:16]
        if (name, digest) not in self._known:
            is_picture = _PICTURE.match(content) is not None
            # Data sets often have no names, or call every picture image.jpg.
            is_own = name != "" and name not in self._names
            file = name if is_own else f"{place.path.name}/{place.offset}/{name}".rstrip("/")
            key = name if is_own else f"{digest}/{name}".rstrip("/")
            self._known[name, digest] = Embedded(key, file, place, is_picture)
            self._names.add(name)
        return self._known[name, digest]


class ParquetSource(Source):
    """Its rows are read as those of JSON Lines are."""

    text, json, is_json = "", None, True

    def __init__(self, source: Source, pictures: EmbeddedPictures) -> None:
        super().__init__(source.path, options=source.options)
        if not source.path.is_file():
            raise UserError(f"{source.path} is Parquet in an archive. Unpack the archive first.")
        self.split, self._pictures = split_of_file(source.path), pictures

    def stored_entries(self, found: Reading) -> Iterator[tuple[str, Any]]:
        from pyarrow import types

        path, numbers = Path(os.path.abspath(self.path)), count()
        with open_parquet(self.path) as file:
            groups = [file.metadata.row_group(n) for n in range(file.metadata.num_row_groups)]
            size = sum(max(g.total_byte_size, _LEAST_ROW_BYTES * g.num_rows) for g in groups)
            check_unpacked_size(self.path, path.stat().st_size, size)
            names = [  # Embeddings would take most of the time.
                field.name
                for field in file.schema_arrow
                if not types.is_floating(getattr(field.type, "value_type", None) or field.type)
                or types.is_floating(field.type)
            ]
            naming = [name for name in names if name_rank("picture", name) is not None]
            for group in range(len(groups)):
                for row, number in zip(rows_of(file, group, names), numbers, strict=False):
                    own = (row[key] for key in naming if isinstance(row[key], str))
                    name = next(filter(is_picture_name, own), "")
                    for key, cell in row.items():
                        if isinstance(cell, bytes | list | dict):
                            places = (Location(path, number, cell=(key, n)) for n in count())
                            row[key] = self._without_bytes(cell, name, places)
                    yield f"{self.path}, row {number}", row

    def _without_bytes(self, cell: Any, name: str, places: Iterator[Location]) -> Any:
        """Replace the bytes in a cell by the picture's name and place."""
        if isinstance(cell, bytes):
            return self._pictures.get(cell, name, next(places))
        if isinstance(cell, list):
            return [self._without_bytes(one, "", places) for one in cell]
        if not isinstance(cell, dict):
            return cell
        if cell.keys() == {"bytes", "path"}:  # Hugging Face's, whose bytes may be in a file.
            name = name or str(cell["path"] or "")
            return (
                name if cell["bytes"] is None else self._without_bytes(cell["bytes"], name, places)
            )
        return {key: self._without_bytes(one, name, places) for key, one in cell.items()}
