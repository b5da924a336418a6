"""YAML documents: reading them with their line numbers, and changing them by dotted keys."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from paracap.data_shards.common.errors import UserError, suggest

Location = Sequence[str | int]


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML lets the last of two equal keys win, silently.
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' comes twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 5e-4 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def parse(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source}: not valid YAML: {error}.") from None


def line_of(text: str, location: Location) -> int:
    """Find the line of a key, or of its nearest parent that the text has."""
    node, line = yaml.compose(text, _Loader), 0
    for step in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            key, node = next((pair for pair in node.value if pair[0].value == step), (None, None))
            line = key.start_mark.line if key else line
    return line + 1


def assign(document: dict[str, Any], setting: str) -> Location:
    """Apply KEY=VALUE, where a list's entry goes by its name or number. Returns the location."""
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise UserError(f"--set {setting}: write KEY=VALUE, such as --set model.dropout=0.2")
    location: list[str | int] = []
    steps = key.strip().split(".")
    node: Any = document
    for depth, name in enumerate(steps, 1):
        if not isinstance(node, dict | list):
            raise UserError(f"--set {setting}: '{location[-1]}' is a value, and has no keys.")
        step = _entry(node, name, setting) if isinstance(node, list) else name
        location.append(step)
        parent: Any = node
        if depth == len(steps):
            parent[step] = parse(value, f"--set {setting}")
        else:
            child = parent.get(step) if isinstance(node, dict) else parent[step]
            # A copy, since a YAML alias may share this part with another stage.
            node = parent[step] = child.copy() if isinstance(child, dict) else child or {}
    return location


def _entry(entries: list[Any], name: str, setting: str) -> int:
    names = [str(entry.get("name")) if isinstance(entry, dict) else "" for entry in entries]
    if name in names:
        return names.index(name)
    if name.isdecimal() and int(name) < len(entries):
        return int(name)
    raise UserError(f"--set {setting}: there is no stage '{name}'. {suggest(name, names)}")


def flatten(document: Any, prefix: str = "") -> dict[str, Any]:
    """Return all values under the dotted keys that `assign` takes."""
    if isinstance(document, list) and all(isinstance(entry, dict) for entry in document):
        document = {entry.get("name", number): entry for number, entry in enumerate(document)}
    if not isinstance(document, dict):
        return {prefix[:-1]: document}
    return {
        dotted: value
        for key, part in document.items()
        for dotted, value in flatten(part, f"{prefix}{key}.").items()
    }
