"""See nested JSON as a table, whose columns are paths such as photos[].captions[].text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from paracap.data_shards.readers.tables.columns import Column

_ELEMENTS_PROBED = 100  # Of each list.
_MOST_COLUMNS = 1000  # Below the top. An object whose keys are data would give one for each.


def columns_of(entries: Iterable[object]) -> list[Column]:
    """Return a column for each path that leads to a value in some of the entries."""
    columns: dict[str, Column] = {}

    def walk(value: object, name: str, keys: tuple[str, ...]) -> None:
        if isinstance(value, dict) and (value or not keys):
            for key, inner in value.items():
                walk(inner, f"{name}.{key}" if keys else key, (*keys, key))
        elif isinstance(value, list) and any(isinstance(v, dict) for v in value[:_ELEMENTS_PROBED]):
            for element in value[:_ELEMENTS_PROBED]:
                walk(element, f"{name}[]", keys)
        elif name in columns or len(keys) == 1 or len(columns) < _MOST_COLUMNS:
            scope = name[: name.rfind("[]") + 2] if "[]" in name and len(keys) > 1 else ""
            column = columns.setdefault(name, Column(name, keys, scope))
            column.has_lists |= isinstance(value, list)
            column.add(value[:_ELEMENTS_PROBED] if isinstance(value, list) else [value])

    for entry in entries:
        if isinstance(entry, dict):
            walk(entry, "", ())
    # An empty list or a null stands where other entries have objects.
    parents = {column.keys[:end] for column in columns.values() for end in range(len(column.keys))}
    return [column for column in columns.values() if column.values or column.keys not in parents]


def rows_along(entry: Any, keys: Sequence[str], place: str) -> Iterator[tuple[str, Any]]:
    """Yield a copy of an entry for each element of the lists on a path, with just that element.

    This keeps the caption in photos[3] with the picture in photos[3].
    """
    if not keys or not isinstance(entry, dict):
        yield place, entry
        return
    key, inner = keys[0], entry.get(keys[0])
    elements: Iterable[tuple[str, Any]] = [(place, inner)]
    if isinstance(inner, list):
        elements = ((f"{place}, {key}[{number}]", one) for number, one in enumerate(inner))
    for element_place, element in elements:
        for row_place, row in rows_along(element, keys[1:], element_place):
            yield row_place, entry | {key: row}


def value_at(value: Any, keys: Sequence[str]) -> Any:
    """Return the value at a path, or None. If the path passes a list, return a list of them all."""
    for depth, key in enumerate(keys):
        if isinstance(value, list):
            found = (value_at(element, keys[depth:]) for element in value)
            return [one for some in found for one in (some if isinstance(some, list) else [some])]
        value = value.get(key) if isinstance(value, dict) else None
    return value
