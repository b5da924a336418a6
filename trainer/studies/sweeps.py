"""A cell's lists of values, and the combinations that they stand for."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from paracap.data_shards.common.errors import UserError, suggest
from paracap.trainer.recipes.documents import flatten
from paracap.trainer.recipes.schema import Recipe


def combinations(sweep: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """Yield each combination of the values. Without any, there is one, which is empty."""
    return (dict(zip(sweep, values, strict=True)) for values in product(*sweep.values()))


def spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def swept_name(name: str, values: Mapping[str, Any]) -> str:
    words = (re.sub(r"[^A-Za-z0-9.+-]+", "_", spelt(value))[:40] for value in values.values())
    return "-".join([name, *words])


def full_key(short: str, recipe: Recipe, has_text: bool) -> str:
    """Find the one key that ends as `short` does, and has its other words in that order."""
    idle = tuple(
        f"stages.{stage.name}."
        for stage in recipe.stages
        if not has_text
        and all(getattr(task, "only_with_text", False) for task in stage.tasks.chosen().values())
    )
    keys = [key for key in flatten(recipe.model_dump()) if not key.startswith(idle)]
    words = short.split(".")

    def matches(key: str) -> bool:
        rest = iter(key.split("."))
        return key.split(".")[-1] == words[-1] and all(word in rest for word in words)

    found = [short] if short in keys else list(filter(matches, keys))
    if len(found) > 1:
        raise UserError(
            f"the sweep's key '{short}' fits several. Write one of: {', '.join(found)}."
        )
    if not found and len(words) == 1:
        known = dict.fromkeys(key.split(".")[-1] for key in keys)
        raise UserError(f"the recipe has no key '{short}' to sweep. {suggest(short, known)}")
    return found[0] if found else short  # The recipe judges a key that it does not have yet.
