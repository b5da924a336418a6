"""Summarising each cell: means and deviations over seeds, and gains with their intervals."""

import logging
import statistics
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from paracap.trainer.metrics.bootstrap import Difference, paired_bootstrap
from paracap.trainer.studies.definition import Cell, Study
from paracap.trainer.studies.scores import Outcome, ScoreFolder

log = logging.getLogger(__name__)

# The scores that a trial may lack, with what each needs.
_OPTIONAL = {"METEOR": "Java", "SPICE": "--spice", "pointing": "--entities"}


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # One seed has none.


@dataclass(frozen=True)
class Row:
    cell: str
    seeds: list[int]  # The finished ones.
    planned_seeds: list[int]
    scores: dict[str, Spread]
    paper: dict[str, float]
    against: str | None
    gain: Difference | None  # In test CIDEr-D.


def summarise(study: Study, folder: ScoreFolder, wanted: Collection[str]) -> list[Row]:
    """Return a row for each cell. Warn if trials lack a `wanted` score, or one that others have."""
    tested = {}
    outcomes: dict[str | None, dict[int, Outcome]] = {cell.name: {} for cell in study.cells}
    for trial in study.trials:
        if outcome := folder.read(trial):
            outcomes[trial.cell.name][trial.recipe.seed] = outcome
            if outcome.test:
                tested[trial.name] = outcome.test
    for name, need in _OPTIONAL.items():
        lacking = [trial for trial, scores in tested.items() if name not in scores]
        if lacking and (name in wanted or len(lacking) < len(tested)):
            log.warning(
                f"{name} is missing from {', '.join(lacking)}. To add it, delete their files in "
                f"{folder.path}, and run again with {need}. Runs that are kept are only scored."
            )
    return [_row(cell, outcomes[cell.name], outcomes.get(cell.against, {})) for cell in study.cells]


def _row(cell: Cell, own: Mapping[int, Outcome], baseline: Mapping[int, Outcome]) -> Row:
    by_seed = [o.test | {f"val/{k}": v for k, v in o.val.items()} for o in own.values()]
    scores = {}
    for name in by_seed[0] if by_seed else ():
        if all(name in found for found in by_seed):
            values = [found[name] for found in by_seed]
            deviation = statistics.stdev(values) if len(values) > 1 else None
            scores[name] = Spread(statistics.fmean(values), deviation)
    gain = _gain(own, baseline)
    return Row(cell.name, list(own), cell.seeds, scores, cell.paper, cell.against, gain)


def _gain(own: Mapping[int, Outcome], baseline: Mapping[int, Outcome]) -> Difference | None:
    """Bootstrap the gain in CIDEr-D, from each image's mean over the seeds that both cells have."""
    sides = [[side[seed] for seed in own if seed in baseline] for side in (baseline, own)]
    kinds = {(o.captions, len(o.cider_by_image)) for side in sides for o in side}
    if len(kinds) != 1 or not sides[0][0].cider_by_image:
        return None  # Only the same images can be paired.
    before, after = (np.mean([o.cider_by_image for o in side], 0)[:, None] for side in sides)
    return paired_bootstrap(before, after, lambda means: {"CIDEr": float(means[0])})["CIDEr"]
