"""Format statistics as indented text for people to read."""

from collections.abc import Iterator
from typing import Any

from paracap.data_shards.extractors.base import describe
from paracap.data_shards.readers.reading import printable


def outline(facts: dict[str, Any]) -> str:
    return "\n".join(map(printable, _lines(facts, "")))


def _lines(facts: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in facts.items():
        if key == "extractor" and isinstance(value, dict):  # A detector's record fills a page.
            yield f"{indent}{key}: {describe(value)}"
        elif isinstance(value, dict) and value:
            numbers = all(isinstance(inner, int | float) for inner in value.values())
            if numbers and len(line := ", ".join(f"{k} {_word(v)}" for k, v in value.items())) < 70:
                yield f"{indent}{key}: {line}"
            else:
                yield from (f"{indent}{key}:", *_lines(value, indent + "  "))
        elif isinstance(value, list) and value and isinstance(value[0], str):
            yield from (f"{indent}{key}:", *(f"{indent}  {entry}" for entry in value))
        else:
            yield f"{indent}{key}: {_word(value)}"


def _word(value: object) -> object:
    if isinstance(value, float):
        return round(value, 6)
    return "none" if value in (None, {}, []) else value
