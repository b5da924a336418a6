"""Giving a run more steps or more stages, so that it goes on where it ended."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.trainer.artifacts.locations import whole_checkpoints
from paracap.trainer.engine.checkpoints import read_state
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.records.recipe_changes import method_of
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.stopping import EarlyStopping

log = logging.getLogger(__name__)

Lengths = dict[str, list[int]]  # By stage, its steps before each time that it was lengthened.


def lengthen(run: RunFolder, recipe: Recipe, plans: list[StagePlan]) -> Lengths:
    """Store the recipe if it is longer than the run's, and reopen what it reopens. For rank 0."""
    record, stored = run.record(), run.stored_recipe()
    lengths: Lengths = record.get("earlier_lengths", {})
    if method_of(recipe) == method_of(stored):
        return lengths
    finished, latest = dict(record["stages"]), run.latest_stage(stored)
    steps, before = sum(finished.values()), stored.stages[latest]
    plan = next((plan for plan in plans if plan.number == latest), None)
    if plan and recipe.stages[latest] != before:
        earlier = before.steps(plan.epoch_steps)
        if before.name in finished:
            _check_reopening(run, plan, finished.pop(before.name))
        if plan.steps > earlier:
            lengths[before.name] = [*lengths.get(before.name, []), earlier]
            log.info(f"Stage {before.name} is lengthened from {earlier:,} to {plan.steps:,} steps.")
    if run.model.exists() and any(plan.stage.name not in finished for plan in plans):
        _keep_results(run, steps)  # First, so that no kill leaves them as the longer run's.
    entries: dict[str, Any] = {"stages": finished, "earlier_lengths": lengths}
    run.store_recipe(recipe, **entries, continuation=record.get("continuation", 0) + 1)
    return lengths


def with_lengths(plans: list[StagePlan], lengths: Lengths) -> list[StagePlan]:
    return [replace(plan, earlier_lengths=lengths.get(plan.stage.name, ())) for plan in plans]


def _check_reopening(run: RunFolder, plan: StagePlan, taken: int) -> None:
    stage, keys = plan.stage, f"stages.{plan.stage.name}"
    if plan.steps <= taken:
        capped = plan.steps == stage.max_steps
        raise UserError(
            f"Stage {stage.name} of {run.path} would still end after {taken:,} steps. Raise "
            f"{keys}.{'max_steps' if capped else f'epochs above {plan.epochs:,}'}."
        )
    checkpoints = whole_checkpoints(run.checkpoints, plan.number)
    if not checkpoints:
        raise UserError(
            f"{run.checkpoints} no longer holds the optimizer's state of stage {stage.name}. Go on "
            f"from its best weights in a new run, with --from {run.path} and another --out."
        )
    stopping = EarlyStopping(**(read_state(checkpoints[-1]) or {}).get("stopping", {}))
    if stopping.is_exhausted(stage.validation.patience) and stage.min_steps <= taken:
        raise UserError(
            f"Stage {stage.name} of {run.path} has stopped improving. To go on all the same, raise "
            f"{keys}.validation.patience above {stopping.since_best}."
        )


def _keep_results(run: RunFolder, steps: int) -> None:
    scores, model = (Path(f"{folder}-step{steps}") for folder in (run.scores, run.model))
    scores.mkdir(exist_ok=True)
    for path in list(run.scores.glob("*.json")):
        path.replace(scores / path.name)
    shutil.rmtree(model, ignore_errors=True)  # After a kill, the run has exported the same again.
    run.model.rename(model)
    log.info(f"The earlier export is now {model}, and its scores are in {scores}.")
