"""The losses and the throughput since the last logged step."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Tally:
    """The sums of all ranks. A checkpoint keeps them, so a resumed run logs the same lines."""

    sums: dict[str, float] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)
    skipped: int = 0

    def add(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> None:
        for term, value in sums.items():
            self.sums[term] = self.sums.get(term, 0.0) + value
            self.counts[term] = self.counts.get(term, 0.0) + counts[term]

    def read(self, factors: Mapping[str, float]) -> dict[str, float]:
        means = {term: self.sums[term] / count for term, count in self.counts.items() if count}
        losses = weigh(means, factors) if self.counts else {}
        return {**losses, "skipped_steps": self.skipped} if self.skipped else losses


class Speedometer:
    def __init__(self) -> None:
        self._steps, self._tokens, self._start = 0, 0.0, time.perf_counter()

    def add(self, tokens: float) -> None:
        self._steps += 1
        self._tokens += tokens

    def read(self) -> dict[str, float]:
        seconds = time.perf_counter() - self._start
        tokens = {"tokens_per_second": self._tokens / seconds} if self._tokens else {}
        return {"steps_per_second": self._steps / seconds, **tokens}


def weigh(means: Mapping[str, float], factors: Mapping[str, float]) -> dict[str, float]:
    """Return the whole loss, each loss as loss/TERM, and each measure under its own name."""
    total = sum(factors.get(term, 0) * mean for term, mean in means.items())
    named = {f"loss/{term}" if term in factors else term: mean for term, mean in means.items()}
    return {"loss": float(total), **named}
