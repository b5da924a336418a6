"""The files of a run. Only rank 0 writes them."""

import json
import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import write_json, write_text
from paracap.trainer.artifacts.locations import (
    FINAL_MODEL,
    RUN_FORMAT,
    RUN_RECORD,
    RUN_VERSION,
    SCENES,
    read_run,
    whole_checkpoints,
)
from paracap.trainer.recipes import load_recipe, recipe_text
from paracap.trainer.recipes.documents import flatten
from paracap.trainer.recipes.schema import Recipe


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe.yaml"
        self.metrics = path / "metrics.jsonl"
        self.samples = path / "samples"
        self.checkpoints = path / "checkpoints"
        self.tokenizer = path / "tokenizer"
        self.scenes = path / SCENES
        self.model = path / FINAL_MODEL

    def record(self) -> dict[str, Any]:
        """What the run has settled so far: its inputs, survey and finished stages."""
        return read_run(self.path)

    def note(self, **entries: Any) -> None:
        known = self.record() if (self.path / RUN_RECORD).exists() else {}
        write_json(
            self.path / RUN_RECORD,
            {"format": RUN_FORMAT, "version": RUN_VERSION, **known, **entries},
        )

    def begin(self, recipe: Recipe, inputs: dict[str, list[list[str]]]) -> None:
        """Start a run, or check that this is the same one. `inputs` is from `Inputs.check`."""
        record = self.record() if (self.path / RUN_RECORD).exists() else {}
        # Until a step has been logged or saved there is nothing to lose, so settings may change.
        if whole_checkpoints(self.checkpoints) or record.get("stages") or self.metric_lines():
            self._require_same_recipe(recipe)
            for flag, earlier in record["inputs"].items():
                if [mark for _, mark in earlier] != [mark for _, mark in inputs[flag]]:
                    given = " ".join(f"--{flag} {name}" for name, _ in earlier)
                    raise UserError(
                        f"{self.path} was trained on other data, with "
                        f"{f'{given}, as it was then' if given else f'no --{flag}'}. Give the "
                        "same to resume, or choose another --out."
                    )
        else:
            self.note(stages={}, survey=None)
        self.note(inputs=inputs)
        write_text(self.recipe, recipe_text(recipe))

    def _require_same_recipe(self, recipe: Recipe) -> None:
        earlier, wanted = (
            flatten(one.model_dump(exclude={"running", "version"}))
            for one in (load_recipe(str(self.recipe)), recipe)
        )
        changes = [
            f"  {key}: was {earlier.get(key)}, now {wanted.get(key)}"
            for key in {**earlier, **wanted}
            if earlier.get(key) != wanted.get(key)
        ]
        if not changes and list(earlier) != list(wanted):
            changes = ["  the order of the stages"]
        if changes:
            listing = "\n".join(changes[:8])
            raise UserError(
                f"{self.path} holds a run with other settings:\n{listing}\n"
                f"Choose another --out, or resume it, without any --set: "
                f"--recipe {self.recipe} --out {self.path}"
            )

    def metric_lines(self, after: int = 0) -> list[dict[str, Any]]:
        """The lines after a step, parsed from the end. A kill may have left half of the last."""
        text = self.metrics.read_text() if self.metrics.exists() else ""
        newest_first = map(json.loads, reversed(text.split("\n")[:-1]))
        try:
            return list(takewhile(lambda line: line["step"] > after, newest_first))[::-1]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.metrics} has a damaged line. Delete that line.") from None

    def log_metrics(self, line: dict[str, Any]) -> None:
        with self.metrics.open("a") as stream:
            stream.write(json.dumps(line) + "\n")
            stream.flush()
            os.fsync(stream.fileno())

    def forget_metrics_after(self, step: int) -> None:
        """Drop the lines of steps that a resumed run will take again."""
        kept = [line for line in self.metric_lines() if line["step"] <= step]
        write_text(self.metrics, "".join(json.dumps(line) + "\n" for line in kept))

    def write_samples(self, name: str, rows: Sequence[tuple[str, str, str]]) -> None:
        """`rows` hold a source, what the model made of it, and a reference."""
        blocks = [
            f"{source}\n  model:     {made}\n  reference: {true}\n" for source, made, true in rows
        ]
        write_text(self.samples / f"{name}.txt", "\n".join(blocks))
