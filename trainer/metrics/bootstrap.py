"""The paired bootstrap over images, which tells a real difference from the test set's luck."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from paracap.trainer.metrics.ngrams import Floats

RESAMPLES = 5000
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    baseline: float
    other: float
    difference: float  # The other's score less the baseline's.
    low: float
    high: float


def paired_bootstrap(
    first: Floats, second: Floats, score: Callable[[Floats], Mapping[str, float]]
) -> dict[str, Difference]:
    """Estimate how much two sides' scores differ, with confidence intervals.

    Both are [images, statistics], and `score` takes the statistics' means over some images.
    """
    generator, images, drawn = np.random.RandomState(0), len(first), []
    for _ in range(RESAMPLES):
        shares = np.bincount(generator.randint(images, size=images), minlength=images) / images
        before, after = score(shares @ first), score(shares @ second)
        drawn.append([after[name] - before[name] for name in before])
    lows, highs = np.quantile(drawn, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0).tolist()
    before, after = score(first.mean(0)), score(second.mean(0))
    return {
        name: Difference(before[name], after[name], after[name] - before[name], low, high)
        for name, low, high in zip(before, lows, highs, strict=True)
    }
