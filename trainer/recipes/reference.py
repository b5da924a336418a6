"""The table of keys in docs/recipes.md. `python -m paracap.trainer.recipes.reference` prints it."""

import json
from typing import Literal, get_args, get_origin

from paracap.trainer.recipes import keys_of
from paracap.trainer.recipes.schema import Recipe, Tasks
from paracap.trainer.tasks.settings import TaskSettings, TextSettings


def _tasks_with(name: str, meaning: str | None) -> str:
    """Name the tasks in which a key has this meaning."""
    meanings = {key: field.description for key, field in keys_of(Tasks).items()}
    tasks = [task for task in Tasks.model_fields if meanings.get(f"{task}.{name}") == meaning]
    return tasks[0] if len(tasks) == 1 else "{" + ",".join(tasks) + "}"


def key_table() -> str:
    rows: dict[str, str] = {}
    for key, field in keys_of(Recipe).items():
        parent, _, name = key.rpartition(".")
        if parent.rpartition(".")[2] in Tasks.model_fields and name in TextSettings.model_fields:
            is_common = name in TaskSettings.model_fields
            tasks = "TASK" if is_common else _tasks_with(name, field.description)
            key = f"stages.NAME.tasks.{tasks}.{name}"
        default = "required" if field.is_required() else json.dumps(field.default).strip('"')
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        rows.setdefault(key, f"| `{key}` | {default} | {field.description}{listed} |")
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *rows.values()])


if __name__ == "__main__":
    print(key_table())
