"""The losses and the throughput since the last logged step."""

import time
from collections.abc import Mapping

import torch
from torch import Tensor

from trainer.training.world import World


class Meter:
    def __init__(self, terms: Mapping[str, float], world: World) -> None:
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

    def read(self) -> dict[str, float]:
        """All ranks must call it."""
        sums = dict(zip(self._terms, self._world.sum(self._sums.cpu()).tolist(), strict=True))
        seconds = time.perf_counter() - self._start
        means = {term: sums[term] / count for term, count in self._counts.items() if count}
        return {
            **weigh(means, self._terms, "loss"),
            "steps_per_second": self._steps / seconds,
            "tokens_per_second": self._tokens / seconds,
        }


def weigh(means: Mapping[str, float], terms: Mapping[str, float], key: str) -> dict[str, float]:
    """The weighted loss under `key`, and each term's own mean under key/term."""
    total = sum(terms[term] * mean for term, mean in means.items())
    return {key: float(total), **{f"{key}/{term}": mean for term, mean in means.items()}}
