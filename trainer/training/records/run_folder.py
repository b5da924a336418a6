"""The files of a run. Only rank 0 writes them."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import naming, write_json, write_text
from paracap.trainer.artifacts.locations import (
    CHECKPOINTS,
    FINAL_MODEL,
    OWN_SHARDS,
    RUN_FORMAT,
    RUN_RECORD,
    RUN_VERSION,
    SCENES,
    STAGE_MODELS,
    read_run,
    whole_checkpoints,
)
from paracap.trainer.recipes import load_recipe, recipe_text
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.records.recipe_changes import (
    method_of,
    refused_changes,
    with_own_defaults,
)

_EARLIER_EXPORT = " If the run of --from was trained longer since, name its folder model-stepN."


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe.yaml"
        self.metrics = path / "metrics.jsonl"
        self.samples = path / "samples"
        self.checkpoints = path / CHECKPOINTS
        self.tokenizer = path / "tokenizer"
        self.scenes = path / SCENES
        self.own_shards = path / OWN_SHARDS
        self.model = path / FINAL_MODEL
        self.scores = path / "scores"
        self.console = path / "console.log"
        self.launches = path / "launches.jsonl"
        self._left_out = path / "left_out_sets.json"

    def record(self) -> dict[str, Any]:
        """Return what the run has settled so far: its inputs, its text and its finished stages."""
        return read_run(self.path)

    def note(self, **entries: Any) -> None:
        known = self.record() if (self.path / RUN_RECORD).exists() else {}
        if known.get("version") == 1:
            known["began_in_version"] = 1
        current = {"format": RUN_FORMAT, "version": RUN_VERSION}
        write_json(self.path / RUN_RECORD, {**current, **known, **entries, **current})

    def begin(
        self, recipe: Recipe, inputs: dict[str, list[list[str]]], may_lengthen: bool = True
    ) -> Recipe:
        """Start a run, or check that this is the same one, and return the recipe to follow.

        `inputs` is from `Inputs.check`. A longer recipe is not yet stored, see `lengthen`.
        """
        record = self.record() if (self.path / RUN_RECORD).exists() else {}
        # Until a step has been logged or saved there is nothing to lose, so settings may change.
        if self.has_progress():
            recipe = self._accepted(recipe, may_lengthen)
            for flag, earlier in record["inputs"].items():
                if [mark for _, mark in earlier] != [mark for _, mark in inputs[flag]]:
                    given = " ".join(f"--{flag} {name}" for name, _ in earlier)
                    raise UserError(
                        f"{self.path} was trained on other data, with "
                        f"{f'{given}, as it was then' if given else f'no --{flag}'}. Give the "
                        "same to resume, or choose another --out. With --from, a new run goes on "
                        "from this one's best weights."
                        + _EARLIER_EXPORT
                        * (flag == "from" and bool(given))
                    )
            self.note(inputs=inputs)
            if method_of(recipe) != method_of(self.stored_recipe()):
                return recipe
        else:
            shutil.rmtree(self.path / STAGE_MODELS, ignore_errors=True)
            fresh = {"stages": {}, "text_stats": None, "inputs": inputs}
            fresh |= {"labels": record.get("labels", {})}
            write_json(
                self.path / RUN_RECORD, {"format": RUN_FORMAT, "version": RUN_VERSION, **fresh}
            )
        self.store_recipe(recipe)
        return recipe

    def first_version(self) -> int | None:
        """Return the format version in which the run took its first steps, if it has taken any."""
        if not ((self.path / RUN_RECORD).exists() and self.has_progress()):
            return None
        return (record := self.record()).get("began_in_version", record["version"])

    def store_recipe(self, recipe: Recipe, **entries: Any) -> None:
        """Users edit recipe.yaml to train longer, so the record keeps the recipe too."""
        self.note(recipe=recipe.model_dump(), **entries)
        write_text(self.recipe, recipe_text(recipe))

    def stored_recipe(self) -> Recipe:
        if document := self.record().get("recipe"):
            with suppress(ValidationError):  # Reading the file explains that.
                return Recipe.model_validate(document)
        return load_recipe(str(self.recipe))

    def latest_stage(self, recipe: Recipe) -> int:
        """Return the number of the last stage that has logged or saved a step."""
        named = {*self.record()["stages"], *(line["stage"] for line in self.metric_lines())}
        return max(
            (
                number
                for number, stage in enumerate(recipe.stages)
                if stage.name in named or whole_checkpoints(self.checkpoints, number)
            ),
            default=0,
        )

    def _accepted(self, recipe: Recipe, may_lengthen: bool) -> Recipe:
        """Return the recipe, unless it would have given the run another past."""
        stored = self.stored_recipe()
        recipe = with_own_defaults(recipe, stored) if self.first_version() == 1 else recipe
        latest = self.latest_stage(stored) if may_lengthen else None
        if changes := refused_changes(stored, recipe, latest):
            listing = "\n".join(f"  {change}" for change in changes[:8])
            resume = f"resume it, without any --set: --recipe {self.recipe} --out {self.path}"
            if method_of(load_recipe(str(self.recipe))) != method_of(stored):
                resume = f"undo those changes in {self.recipe}."
            rule = "A run can only get more steps in its latest stage, or more stages. "
            raise UserError(
                f"{self.path} holds a run with other settings:\n{listing}\n{rule * may_lengthen}"
                f"Choose another --out, or {resume}"
            )
        return recipe

    def reserve(self) -> None:
        """Mark the folder as a run's, before its data is made."""
        if not (self.path / RUN_RECORD).exists():
            self.note(stages={}, text_stats=None, inputs={"data": [], "text": [], "from": []})

    def start_scores(self, stage: str) -> dict[str, float] | None:
        """Return the scores of the model of --from in a stage's validation, if they are known."""
        return self.record().get("start_scores", {}).get(stage)

    def note_start_scores(self, stage: str, scores: dict[str, float]) -> None:
        self.note(start_scores=self.record().get("start_scores", {}) | {stage: scores})

    def has_progress(self) -> bool:
        """Say whether a step has been logged or saved."""
        finished = (self.path / RUN_RECORD).exists() and self.record()["stages"]
        return bool(whole_checkpoints(self.checkpoints) or finished or self.metric_lines())

    def left_out_sets(self) -> list[list[int]] | None:
        """Return the positions of the sets that each corpus goes without, if any are stored."""
        return json.loads(self._left_out.read_bytes()) if self._left_out.exists() else None

    def note_left_out_sets(self, sets: list[list[int]]) -> None:
        if any(sets):
            write_json(self._left_out, sets, indent=None)
        else:
            self._left_out.unlink(missing_ok=True)

    def metric_lines(self, after: int = 0) -> list[dict[str, Any]]:
        """Parse the lines after a step, from the end. A kill may have left half of the last."""
        text = self.metrics.read_text() if self.metrics.exists() else ""
        newest_first = map(json.loads, reversed(text.split("\n")[:-1]))
        try:
            return list(takewhile(lambda line: line["step"] > after, newest_first))[::-1]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.metrics} has a damaged line. Delete that line.") from None

    def log_metrics(self, line: dict[str, Any]) -> None:
        with naming(self.metrics), self.metrics.open("a") as stream:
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
