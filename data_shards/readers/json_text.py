"""Parse JSON and JSON Lines, within a limit on nesting."""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.limits import JSON_DEPTH

_START = re.compile(r'\s*+(?:\{(?![\w-]++\})|\[\s*+[\[\]{"])')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_PIECE = 1 << 22
_LINES_PROBED = 20

Hook = Callable[[dict[str, Any]], Any]


def starts_as_json(text: str) -> bool:
    return _START.match(text) is not None


def is_json_lines(text: str) -> bool:
    """Tell whether most of the first lines are whole values, as a document's lines never are."""
    lines = [line for line in text[:_PIECE].split("\n", 5 * _LINES_PROBED)[:-1] if line.strip()]
    if len(lines) < _LINES_PROBED and len(text) <= _PIECE:
        lines = [line for line in text.split("\n") if line.strip()]
    ends = [line.strip()[0] + line.strip()[-1] for line in lines[:_LINES_PROBED]]
    return len(ends) > 1 and 2 * sum(pair in ("[]", "{}") for pair in ends) > len(ends)


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= JSON_DEPTH:
        return False
    plain = text.replace("\\\\", "").replace('\\"', "")
    marks = b"".join(
        plain[start : start + _PIECE]
        .encode("ascii", "ignore")
        .translate(None, _NOT_STRUCTURE)
        .replace(b'""', b"")
        for start in range(0, len(plain), _PIECE)
    )
    outside_strings = b"".join(marks.split(b'"')[::2])
    steps = np.frombuffer(outside_strings.translate(_STEPS), np.int8)
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > JSON_DEPTH)


@cache
def _decoder(hook: Hook | None) -> json.JSONDecoder:
    return json.JSONDecoder(strict=False, object_hook=hook)


def parse_value(text: str, hook: Hook | None = None) -> Any:
    """Parse one JSON value. Raise ValueError if it is invalid or nested too deeply."""
    if _too_deep(text):
        raise ValueError(f"nested too deeply: the limit is {JSON_DEPTH} levels")
    return _decoder(hook).decode(text)


def describe_fault(error: ValueError) -> str:
    cause = error.msg if isinstance(error, json.JSONDecodeError) else str(error).partition(";")[0]
    return f"not valid JSON ({cause})"


def parse_document(text: str, name: object, hook: Hook | None = None) -> Any:
    """Parse a whole file of JSON, with an error that names the file and the place of a fault."""
    try:
        return parse_value(text, hook)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{name}, line {error.lineno}, column {error.colno}: {describe_fault(error)}. "
            "Mend it there, or fetch the file again if it was cut off."
        ) from None
    except ValueError as error:
        raise UserError(
            f"{name}: {describe_fault(error)}. Check that it is the right file."
        ) from None
