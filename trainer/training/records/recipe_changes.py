"""Which changes to its recipe a run can take: those that leave its past as it is."""

import math
from typing import Any

from paracap.trainer.recipes.documents import flatten
from paracap.trainer.recipes.schema import Recipe

# The keys of a stage that decide only when it ends. None means no limit.
LENGTH_KEYS = ("epochs", "min_steps", "max_steps", "validation.patience")


def with_own_defaults(wanted: Recipe, stored: Recipe) -> Recipe:
    """In version 1, `data.max_tokens` had another default. Such a run keeps its own."""
    if "max_tokens" in wanted.data.model_fields_set:
        return wanted
    data = wanted.data.model_copy(update={"max_tokens": stored.data.max_tokens})
    return wanted.model_copy(update={"data": data})


def refused_changes(stored: Recipe, wanted: Recipe, latest: int | None) -> list[str]:
    """List the changes that are refused. `latest` is the number of the last stage that has begun.

    That stage may be lengthened, those after it may get any length, and more may follow. Without
    `latest`, nothing may change.
    """
    kept = wanted.stages if latest is None else wanted.stages[: len(stored.stages)]
    before, after = method_of(stored), method_of(wanted.model_copy(update={"stages": kept}))
    allowed = {
        key
        for number, stage in enumerate(stored.stages)
        for key in (f"stages.{stage.name}.{name}" for name in LENGTH_KEYS)
        if latest is not None
        and key in after
        and (number > latest or (number == latest and _size(after[key]) >= _size(before[key])))
    }
    changes = [
        f"{key}: was {before.get(key)}, now {after.get(key)}"
        for key in {**before, **after}
        if before.get(key) != after.get(key) and key not in allowed
    ]
    return changes or (["the order of the stages"] if list(before) != list(after) else [])


def method_of(recipe: Recipe) -> dict[str, Any]:
    """Return the keys that decide what is trained."""
    return flatten(recipe.model_dump(exclude={"running", "version"}))


def _size(limit: int | None) -> float:
    return math.inf if limit is None else limit
