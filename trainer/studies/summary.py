"""Summarising each cell: means and deviations over seeds, and gains with their intervals."""

import logging
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paracap.trainer.decoding.options import describe_beam
from paracap.trainer.metrics.bootstrap import Difference, paired_bootstrap
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.studies.definition import Study, Trial
from paracap.trainer.studies.scores import Outcome, ScoreFolder
from paracap.trainer.training.records.scores import ScoreRecord, metric_name

log = logging.getLogger(__name__)

TITLES = {
    "val/reconstruction": "val reconstruction",
    "val/CIDEr": "val CIDEr-D",
    "Bleu_4": "BLEU-4",
    "METEOR": "METEOR",
    "ROUGE_L": "ROUGE-L",
    "CIDEr": "CIDEr-D",
    "SPICE": "SPICE",
    "pointing": "pointing",
    "constraint_pointing": "constraint's pointing",
}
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
    family: str  # The cell's name without the values of its sweep.
    values: dict[str, Any]
    decoding: str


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
    trials = {trial.cell.name: trial for trial in study.trials}.values()
    return [_row(t, outcomes[t.cell.name], outcomes.get(t.cell.against, {})) for t in trials]


def _row(trial: Trial, own: Mapping[int, Outcome], baseline: Mapping[int, Outcome]) -> Row:
    by_seed = [o.test | {f"val/{k}": v for k, v in o.val.items()} for o in own.values()]
    scores = {}
    for name in by_seed[0] if by_seed else ():
        if all(name in found for found in by_seed):
            values = [found[name] for found in by_seed]
            deviation = statistics.stdev(values) if len(values) > 1 else None
            scores[name] = Spread(statistics.fmean(values), deviation)
    cell, gain = trial.cell, _gain(own, baseline)
    setting = cell.family, cell.values, _decoding(trial.recipe)
    return Row(cell.name, list(own), cell.seeds, scores, cell.paper, cell.against, gain, *setting)


def _decoding(recipe: Recipe) -> str:
    """A model that does not caption has only the scores of its last stage's validation."""
    captions = any(t.ability == "caption" for stage in recipe.stages for t in stage.tasks.classes())
    beam = recipe.decoding.beam if captions else recipe.stages[-1].validation.beam
    return describe_beam(beam, recipe.decoding.length_penalty)


def _gain(own: Mapping[int, Outcome], baseline: Mapping[int, Outcome]) -> Difference | None:
    """Bootstrap the gain in CIDEr-D, from each image's mean over the seeds that both cells have."""
    sides = [[side[seed] for seed in own if seed in baseline] for side in (baseline, own)]
    kinds = {(o.captions, len(o.cider_by_image)) for side in sides for o in side}
    if len(kinds) != 1 or not sides[0][0].cider_by_image:
        return None  # Only the same images can be paired.
    before, after = (np.mean([o.cider_by_image for o in side], 0)[:, None] for side in sides)
    return paired_bootstrap(before, after, lambda means: {"CIDEr": float(means[0])})["CIDEr"]


def score_records(rows: Sequence[Row]) -> list[ScoreRecord]:
    """Return each finished cell's means, and its gain, for the study's run in mlflow."""
    records = []
    for row in (row for row in rows if row.seeds):
        scores = {
            name if name.startswith("val/") else f"test/{name}": spread.mean
            for name, spread in row.scores.items()
        }
        about = f"The mean over the seeds {', '.join(map(str, row.seeds))}."
        if row.gain:
            scores |= {
                f"gain/{key}": getattr(row.gain, key) for key in ("difference", "low", "high")
            }
            about += f" The gain is in test CIDEr-D, over {row.against}."
        records.append(ScoreRecord(metric_name(row.cell), scores, row.decoding, about, False))
    return records
