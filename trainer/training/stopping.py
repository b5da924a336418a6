"""Early stopping, and the choice of a stage's best weights."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass
class EarlyStopping:
    best: list[float] | None = None
    since_best: int = 0
    start_score: float | None = None  # Of the starting weights, for as long as they are the best.

    def improves(
        self, scores: Mapping[str, float], monitor: str, step: int, wanted: str = "loss"
    ) -> bool:
        """Record a validation, and say whether it is the best so far.

        A tie goes to the lower loss. With nothing to go by, the newest weights are the best.

        The loss may stand in for the score `wanted`, on a few pictures. It cannot undo a training
        by itself then: the starting weights stay only if that score does not rise either.
        """
        score = 0.0 if monitor == "loss" else scores.get(monitor, 0.0)
        merit = [score, -scores["loss"] if "loss" in scores else (0 if score else step)]
        has_risen = self.start_score is not None and scores.get(wanted, 0.0) > self.start_score
        if self.best is None or merit > self.best or has_risen:
            self.start_score = scores.get(wanted) if step == 0 and wanted != "loss" else None
            self.best, self.since_best = merit, 0
            return True
        self.since_best += 1
        return False

    def is_exhausted(self, patience: int | None) -> bool:
        return patience is not None and self.since_best >= patience
