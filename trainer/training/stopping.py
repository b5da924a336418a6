"""The two reasons to stop before the last step: no more gain, and a signal."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass
from types import FrameType, TracebackType


@dataclass
class EarlyStopping:
    best: list[float] | None = None
    since_best: int = 0

    def improves(self, scores: Mapping[str, float], monitor: str, step: int) -> bool:
        """A tie goes to the lower loss. With nothing to go by, the newest weights are the best."""
        score = 0.0 if monitor == "loss" else scores[monitor]
        merit = [score, -scores["loss"] if "loss" in scores else (0 if score else step)]
        if self.best is None or merit > self.best:
            self.best, self.since_best = merit, 0
            return True
        self.since_best += 1
        return False

    def is_exhausted(self, patience: int | None) -> bool:
        return patience is not None and self.since_best >= patience


class StopSignals:
    """A signal only sets a flag. The loop shares it, so all ranks save at one step."""

    SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)

    def __init__(self) -> None:
        self.received = False

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = True

    def __enter__(self) -> "StopSignals":
        self._earlier = {number: signal.signal(number, self._note) for number in self.SIGNALS}
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
