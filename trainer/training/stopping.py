"""Early stopping, and the choice of a stage's best weights."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass
class EarlyStopping:
    best: list[float] | None = None
    since_best: int = 0

    def improves(self, scores: Mapping[str, float], monitor: str, step: int) -> bool:
        """Record a validation, and say whether it is the best so far.

        A tie goes to the lower loss. With nothing to go by, the newest weights are the best.
        """
        score = 0.0 if monitor == "loss" else scores.get(monitor, 0.0)
        merit = [score, -scores["loss"] if "loss" in scores else (0 if score else step)]
        if self.best is None or merit > self.best:
            self.best, self.since_best = merit, 0
            return True
        self.since_best += 1
        return False

    def is_exhausted(self, patience: int | None) -> bool:
        return patience is not None and self.since_best >= patience
