"""The losses and the throughput since the last logged step."""

import time
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from trainer.training.world import World


class Meter:
    def __init__(self, terms: Sequence[str], world: World) -> None:
        self._terms, self._world = terms, world
        self.restart()

    def restart(self) -> None:
        self._sums = torch.zeros(len(self._terms), device=self._world.device)
        self._counts = dict.fromkeys(self._terms, 0.0)
        self._steps, self._tokens, self._start = 0, 0.0, time.perf_counter()

    def add(self, sums: Tensor, counts: Mapping[str, float], tokens: float) -> None:
        """`sums` are this rank's, and stay on its device; the rest is over all ranks."""
        self._sums += sums
        for term in self._terms:
            self._counts[term] += counts[term]
        self._steps += 1
        self._tokens += tokens

    def read(self, factors: Mapping[str, float]) -> dict[str, float]:
        """All ranks must call it."""
        sums = dict(
            zip(self._terms, self._world.sum(self._sums.to("cpu", copy=True)).tolist(), strict=True)
        )
        seconds = time.perf_counter() - self._start
        means = {term: sums[term] / count for term, count in self._counts.items() if count}
        tokens = {"tokens_per_second": self._tokens / seconds} if self._tokens else {}
        return {**weigh(means, factors), "steps_per_second": self._steps / seconds, **tokens}


def weigh(means: Mapping[str, float], factors: Mapping[str, float]) -> dict[str, float]:
    """The whole loss, each loss as loss/TERM, and each measure under its own name."""
    total = sum(factors.get(term, 0) * mean for term, mean in means.items())
    named = {f"loss/{term}" if term in factors else term: mean for term, mean in means.items()}
    return {"loss": float(total), **named}
