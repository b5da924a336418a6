"""Take the cells of each role out of JSON entries, however deeply they are nested."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from paracap.data_shards.readers.options import ReadOptions
from paracap.data_shards.readers.reading import Reading, id_key, shown
from paracap.data_shards.readers.tables.columns import Column, Columns, Row, find_columns
from paracap.data_shards.readers.tables.nested import rows_along, value_at

Paths = dict[str, list[tuple[str, ...]]]  # By role.


def json_rows(
    entries: Iterable[tuple[str, Any]],
    table: Sequence[Column],
    columns: Columns,
    options: ReadOptions,
    found: Reading,
) -> Iterator[tuple[str, Row]]:
    """Yield each row with its place. Keys that were chosen by name alone may vary between rows."""
    by_name = find_columns(tuple(column.name for column in table))
    paths: Paths = {
        role: [table[number].keys for number in numbers]
        for role, numbers in columns.items()
        if numbers != by_name.get(role)
        or role in options.columns
        or any(len(table[number].keys) > 1 for number in numbers)
    }
    ignored, along = by_name.keys() - columns.keys(), _path_to_rows(table, columns)
    for whole_place, whole in entries:
        if isinstance(whole, list):
            yield whole_place, {"sentences": whole}
        elif not isinstance(whole, dict):
            found.leave_out("caption", whole_place, f"{shown(whole)} is neither object nor list")
        else:
            pictures = _pictures_by_id(whole, paths) if "key" in paths else None
            for place, entry in (
                rows_along(whole, along, whole_place) if along else [(whole_place, whole)]
            ):
                values, own = list(entry.values()), find_columns(tuple(entry))
                row = {role: [values[n] for n in own[role]] for role in own if role not in ignored}
                if pictures is not None:
                    if (key := id_key(value_at(entry, paths["id"][0]))) not in pictures:
                        found.leave_out("caption", place, f"no picture has the id {shown(key)}")
                        continue
                    entry = entry | pictures[key]
                for role, keys in paths.items():
                    row[role] = [value_at(entry, path) for path in keys]
                yield place, row


def _path_to_rows(table: Sequence[Column], columns: Columns) -> tuple[str, ...]:
    """Return the keys that lead to the objects of which each is a row."""
    for role in ("id",) if "key" in columns else ("picture", "id"):
        if role in columns:
            return table[columns[role][0]].keys[:-1]
    pair = columns.get("sentences", [])
    return table[pair[0]].keys[:-1] if len(pair) > 1 else ()


def _pictures_by_id(document: dict[str, Any], paths: Paths) -> dict[str, dict[str, Any]]:
    """Index a list of pictures that lies apart from the captions, as COCO's does."""
    key = paths["key"][0]
    rows = (row for _, row in rows_along(document, key[:-1], ""))
    return {id_key(value_at(row, key)): {key[0]: row[key[0]]} for row in rows}
