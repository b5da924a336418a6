"""The table of keys in docs/recipes.md. `python -m paracap.trainer.recipes.reference` prints it."""

import json
from typing import Literal, get_args, get_origin

from paracap.trainer.recipes import keys_of
from paracap.trainer.recipes.schema import Recipe, Tasks
from paracap.trainer.tasks.settings import TaskSettings, TextSettings


def _tasks_with(name: str) -> str:
    keys = keys_of(Tasks)
    return "{" + ",".join(task for task in Tasks.model_fields if f"{task}.{name}" in keys) + "}"


def key_table() -> str:
    rows: dict[str, str] = {}
    for key, field in keys_of(Recipe).items():
        parent, _, name = key.rpartition(".")
        if parent.rpartition(".")[2] in Tasks.model_fields and name in TextSettings.model_fields:
            tasks = "TASK" if name in TaskSettings.model_fields else _tasks_with(name)
            key = f"stages.NAME.tasks.{tasks}.{name}"
        default = "required" if field.is_required() else json.dumps(field.default).strip('"')
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        rows.setdefault(key, f"| `{key}` | {default} | {field.description}{listed} |")
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *rows.values()])


if __name__ == "__main__":
    print(key_table())
