"""Recipes: the shipped ones are the YAML files in this folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.common.files import check_version
from paracap.data_shards.readers.text import read_text
from paracap.trainer.recipes.documents import Location, assign, flatten, line_of, parse
from paracap.trainer.recipes.schema import VERSION, Recipe, Stage
from paracap.trainer.settings import Section

_FOLDER = Path(__file__).parent


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def load_recipe(name: str, settings: Sequence[str] = (), run_version: int | None = None) -> Recipe:
    """Load a shipped recipe or a file, with the KEY=VALUE `settings` of --set applied.

    With the format version in which a run began, a shipped recipe is as it was then.
    """
    path = Path(name)
    if name in shipped_recipes():
        earlier = _FOLDER / f"version{run_version}" / f"{name}.yaml"
        path = earlier if earlier.is_file() else _FOLDER / earlier.name
    if not path.is_file():
        raise UserError(f"'{name}' is no file and no recipe. {suggest(name, shipped_recipes())}")
    text = read_text(path)
    document = parse(text, str(path))
    if not isinstance(document, dict):
        raise UserError(f"{path} is not a recipe. It must hold YAML keys, such as 'stages'.")
    changed = {tuple(assign(document, setting)): setting for setting in settings}
    check_version(document.get("version", 1), VERSION, path)
    try:
        return Recipe.model_validate(document)
    except ValidationError as error:
        faults = error.errors()
        # A misspelt key also makes the right one missing, which need not be said.
        faults = [fault for fault in faults if fault["type"] == "extra_forbidden"] or faults
        lines = []
        for fault in faults:
            in_file = f"{path}, line {line_of(text, fault['loc'])}"
            lines.append(
                f"{_origin(fault['loc'], changed) or in_file}: {_explain(fault, document)}"
            )
        raise UserError("\n".join(lines)) from None


def recipe_text(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(), sort_keys=False)


def _origin(location: Location, changed: Mapping[tuple[str | int, ...], str]) -> str | None:
    """Name the --set that touched this location, if any."""
    for path, setting in reversed(list(changed.items())):
        if location and path[: len(location)] == tuple(location[: len(path)]):
            return f"--set {setting}"
    return None


def section_of(annotation: Any) -> type[Section] | None:
    """Return the section that a field holds, be it optional or in a list."""
    for kind in (annotation, *get_args(annotation)):
        if isinstance(kind, type) and issubclass(kind, Section):
            return kind
    return None


def keys_of(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    """Return the dotted keys of all values below a section. A stage's begin with stages.NAME."""
    keys: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        inner = section_of(field.annotation)
        below = f"{prefix}{name}.NAME." if inner is Stage else f"{prefix}{name}."
        keys |= keys_of(inner, below) if inner else {prefix + name: field}
    return keys


def _nearest(location: Location, document: Mapping[str, Any]) -> str:
    section: Any = Recipe
    for step in location[:-1]:
        if isinstance(step, str):
            section = section_of(section.model_fields[step].annotation)
    wrong = str(location[-1])
    # The right word in the wrong place is a better guess than a similar word in this one.
    if misplaced := [key for key in keys_of(Recipe) if key.endswith(f".{wrong}")]:
        stages = [key.split(".")[1] for key in flatten(document) if key.startswith("stages.")]
        key = misplaced[0].replace("NAME", stages[0] if stages else "NAME")
        return f"Did you mean '{key}'?"
    return suggest(wrong, section.model_fields)


def _explain(fault: Mapping[str, Any], document: Mapping[str, Any]) -> str:
    location = fault["loc"]
    key = ".".join(map(str, location)) or "the recipe"
    if fault["type"] == "extra_forbidden":
        return f"unknown key '{key}'. {_nearest(location, document)}"
    return explain_value(fault, key, "a letter, and then letters, digits, _ or -")


def explain_value(fault: Mapping[str, Any], key: str, name_rule: str) -> str:
    """Explain any of pydantic's faults but an unknown key."""
    if fault["type"] == "missing":
        return f"'{key}' is missing. Add it."
    if fault["type"] == "value_error":
        return f"in {key}, {fault['ctx']['error']}."
    if fault["type"] == "string_pattern_mismatch":
        return f"'{key}' is {fault['input']!r}. Use {name_rule}."
    if fault["type"] == "model_type":
        return f"'{key}' is {fault['input']!r}, but must hold keys. Write {{}} for the defaults."
    return f"'{key}' is {fault['input']!r}. {fault['msg'].replace('Input should', 'It must')}."
