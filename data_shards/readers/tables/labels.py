"""Decide which pairs of sentences are paraphrases, by a column of labels, classes or scores."""

import math
import re
import shlex
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.reading import printable, shown
from paracap.data_shards.readers.tables.columns import Column, Columns, plain_name, read_label
from paracap.data_shards.readers.tables.roles import column_number

_RULE = re.compile(r"(.+?)\s*(>=|=)\s*(.+)")
_JUDGEMENT = re.compile("label|score|gold|class|simil|relat|judg|entail|rating|quality|^sim$")
# These say where a pair comes from, and not whether it is a paraphrase.
_ORIGIN = re.compile(
    r"(id|idx|index|number|year|date|url|parse)\d?$|^(unnamed\d*|no|nr|row|)$"
    r"|genre|source|lang|domain|topic|dataset|corpus|file|author|annotator$|worker|split"
)
_MOST_CLASSES = 10


@dataclass(frozen=True)
class Labels:
    column: int | None  # None if all pairs are kept.
    is_kept: Callable[[object], bool | None] = read_label  # None for a broken label.
    wanted: str = "0 or 1"


def choose_labels(
    table: Sequence[Column], columns: Columns, rule: str | None, source: object
) -> Labels:
    """Follow --keep-pairs. Without it, refuse all labels but 0 and 1."""
    if rule:
        return _from_rule(table, rule, source)
    if "label" in columns:
        label = table[columns["label"][0]]
        odd = {str(value) for value in label.values if read_label(value) is None}
        count = sum(str(value) in odd for value in label.values)
        if count < 2 or 10 * count < len(label.values):
            return Labels(columns["label"][0])
        raise _unclear(label, source)
    taken = {number for role in ("sentences", "split") for number in columns.get(role, ())}
    suspects = [c for n, c in enumerate(table) if n not in taken and _may_judge(c)]
    if len(columns.get("sentences", ())) < 2:  # Sets are not published with their opposites.
        suspects = list(filter(_is_named_so, suspects))
    if suspects:
        raise _unclear(min(suspects, key=lambda c: (c.has_lists, not _is_named_so(c))), source)
    return Labels(None)


def _number(value: object) -> float | None:
    try:
        number = float(unicodedata.normalize("NFKC", str(value)).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _is_named_so(column: Column) -> bool:
    return _JUDGEMENT.search(plain_name(column.keys[-1])) is not None


def _may_judge(column: Column) -> bool:
    values = list(map(str, column.values))
    if not values or _ORIGIN.search(plain_name(column.keys[-1])):
        return bool(values) and _is_named_so(column) and not column.name.lower().endswith("id")
    numbers = [number for number in map(_number, values) if number is not None]
    are_scores = len(numbers) == len(values) and not all(map(float.is_integer, numbers))
    are_classes = 1 < len(set(values)) <= min(_MOST_CLASSES, len(values) - 1)
    are_labels = len(values) > 2 and all(read_label(value) is not None for value in values)
    return _is_named_so(column) or are_scores or are_classes or are_labels


def _unclear(column: Column, source: object) -> UserError:
    values = list(dict.fromkeys(str(value).strip() for value in column.values))
    numbers = [number for number in map(_number, values) if number is not None]
    if all(read_label(value) is not None for value in values):
        held, rule = "only 0 and 1", "=1"
    elif len(numbers) == len(values) and (len(values) > 3 or any(n % 1 for n in numbers)):
        held, rule = (
            f"scores from {min(numbers):g} to {max(numbers):g}",
            f">={0.8 * max(numbers):g}",
        )
    else:
        held = f"the classes {', '.join(map(shown, values[:_MOST_CLASSES]))}"
        rule = f"={'entailment' if 'entailment' in values else values[0][:40]}"
    return UserError(
        printable(
            f"{source}: the column '{column.name}' holds {held}, so some pairs may be no "
            f"paraphrases. Say which are, as in --keep-pairs {shlex.quote(column.name + rule)}, "
            "or give --keep-pairs all."
        )
    )


def _from_rule(table: Sequence[Column], rule: str, source: object) -> Labels:
    if rule == "all":
        return Labels(None)
    parts = _RULE.fullmatch(rule)
    least = _number(parts[3]) if parts else None
    if parts is None or (parts[2] == ">=" and least is None):
        raise UserError(
            f"--keep-pairs {rule} is no rule. Give all, COLUMN=VALUE or 'COLUMN>=NUMBER'."
        )
    number = column_number(table, parts[1], "--keep-pairs", source)
    if parts[2] == "=":
        kept = set(map(_comparable, parts[3].split(",")))
        return Labels(number, lambda value: _comparable(value) in kept)

    def is_high(value: object) -> bool | None:
        return None if (score := _number(value)) is None else score >= (least or 0)

    return Labels(number, is_high, "a number")


def _comparable(value: object) -> object:
    """Make 1, 1.0 and true equal, and words equal in any case."""
    label, number = read_label(value), _number(value)
    return label if label is not None else str(value).strip().lower() if number is None else number
