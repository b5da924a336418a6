"""Stream the rows of a Parquet file, and fetch the pictures that are embedded in them.

Parquet can be read only a whole row group at a time, and shards take their pictures in a shuffled
order. So a row group's pictures are copied to a temporary file when the first of them is needed.
"""

import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from paracap.data_shards.common.archives import scratch
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Location

_BATCH_ROWS, _BUFFER_BYTES = 64, 1 << 20
_lock = threading.Lock()


@contextmanager
def open_parquet(path: Path, metadata: Any = None) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(
            path, metadata=metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False
        ) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{path} is cut off or damaged ({cause}). Fetch it again.") from None


def rows_of(file: Any, group: int, columns: list[str]) -> Iterator[dict[str, Any]]:
    for batch in file.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False):
        yield from batch.to_pylist()


def _contents(cell: object) -> Iterator[bytes]:
    """Yield the bytes in a cell, which may be a list or a struct, in their order."""
    if isinstance(cell, bytes):
        yield cell
    elif isinstance(cell, list | dict):
        for inner in cell.values() if isinstance(cell, dict) else cell:
            yield from _contents(inner)


class _CopiedColumn:
    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        with open_parquet(path) as file:
            self._metadata = metadata = file.metadata
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        self._starts = [0, *accumulate(sizes)]
        self._rows: dict[int, list[Location]] = {}

    def row(self, number: int) -> list[Location]:
        if number not in self._rows:
            group, file = bisect_right(self._starts, number) - 1, scratch()
            with open_parquet(self._path, self._metadata) as parquet:
                for at, row in enumerate(
                    rows_of(parquet, group, [self._name]), self._starts[group]
                ):
                    self._rows[at] = [
                        Location(file.path, file.append([content]), len(content))
                        for content in _contents(row)
                    ]
        return self._rows[number]


@cache
def _copied_column(path: Path, name: str, version: object) -> _CopiedColumn:
    return _CopiedColumn(path, name)


def in_plain_file(place: Location) -> Location:
    """Return the place of a copy of a picture in Parquet, and any other place as it is."""
    if place.cell is None:
        return place
    (name, number), facts = place.cell, place.path.stat()
    with _lock:
        column = _copied_column(place.path, name, (facts.st_mtime_ns, facts.st_size))
        return column.row(place.offset)[number]
