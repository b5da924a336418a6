"""The order of samples: pure functions of the seed and the step, with no I/O.

Each epoch permutes the shards, lays them end to end, cuts that line into lanes, shuffles within
windows of each lane, and interleaves the lanes. A batch thus draws on many shards, while reads
stay close together and nothing is held per sample.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.common.seeds import derive_seed

LANES = 16
WINDOW = 512

T = TypeVar("T")


def _permutation(size: int, *names: str | int) -> NDArray[np.int64]:
    # Unlike Generator, RandomState promises the same numbers in every version of numpy.
    return np.random.RandomState(derive_seed(*names) % 2**32).permutation(size)


class EpochOrder:
    def __init__(self, shard_sizes: Sequence[int], seed: int, epoch: int) -> None:
        self._seed, self._epoch = seed, epoch
        self._shards = _permutation(len(shard_sizes), "shards", seed, epoch)
        self._starts = np.cumsum([0, *np.asarray(shard_sizes)[self._shards]])
        self.size = int(self._starts[-1])
        self._windows: dict[int, tuple[int, list[tuple[int, int]]]] = {}  # The latest of each lane.

    def locate(self, position: int) -> tuple[int, int]:
        """Return the shard, and the sample within it, at this position of the epoch."""
        along, lane = divmod(position, LANES)
        window, within = divmod(along, WINDOW)
        known = self._windows.get(lane)
        if known is None or known[0] != window:
            known = self._windows[lane] = window, self._shuffled(lane, window)
        return known[1][within]

    def _shuffled(self, lane: int, window: int) -> list[tuple[int, int]]:
        shortest, longer_lanes = divmod(self.size, LANES)
        lane_start = lane * shortest + min(lane, longer_lanes)
        size = min(WINDOW, shortest + (lane < longer_lanes) - window * WINDOW)
        shuffled = _permutation(size, "window", self._seed, self._epoch, lane, window)
        places = lane_start + window * WINDOW + shuffled
        slots = np.searchsorted(self._starts, places, side="right") - 1
        numbers = places - self._starts[slots]
        return list(zip(self._shards[slots].tolist(), numbers.tolist(), strict=True))


def steps_per_epoch(samples: int, batch: int) -> int:
    return -(-samples // batch)


def step_positions(step: int, samples: int, batch: int) -> tuple[int, range]:
    """Return the epoch of a step, and its positions. An epoch's last batch may be short."""
    epoch, number = divmod(step, steps_per_epoch(samples, batch))
    return epoch, range(number * batch, min((number + 1) * batch, samples))


def share(items: Sequence[T], part: int, parts: int) -> Sequence[T]:
    """Return one of `parts` slices of nearly equal length. It may be empty."""
    return items[-(-len(items) * part // parts) : -(-len(items) * (part + 1) // parts)]


def rank_positions(positions: range, rank: int, ranks: int) -> Sequence[int]:
    """Return a rank's share of a step, taken lane by lane.

    A rank thus reads few shards, and mostly the same ones as in the step before, however many ranks
    there are.
    """
    by_lane = [positions[(lane - positions.start) % LANES :: LANES] for lane in range(LANES)]
    ours, taken, before = share(range(len(positions)), rank, ranks), [], 0
    for lane in by_lane if ours else ():
        taken += [*lane[max(ours[0] - before, 0) : max(ours[-1] + 1 - before, 0)]]
        before += len(lane)
    return taken


def allot(total: int, weights: Sequence[float]) -> list[int]:
    """Divide `total` in proportion to `weights`, so that each part gets at least 1."""
    shares = [Fraction(weight) for weight in weights]
    exact = [total * share / sum(shares) for share in shares]
    counts = [max(int(amount), 1) for amount in exact]
    while excess := sum(counts) - total:
        step = -1 if excess > 0 else 1
        free = [part for part, count in enumerate(counts) if count + step > 0]
        counts[max(free, key=lambda part: step * (exact[part] - counts[part]))] += step
    return counts


def interleave(position: int, counts: Sequence[int]) -> tuple[int, int]:
    """Return the source of an epoch's position, and how many samples it has given before.

    Source i gives `counts[i]` samples, which are spread evenly over the places that the sources
    before it leave free. Every batch therefore holds the sources in nearly their proportions.
    """
    free = sum(counts)
    for source, count in enumerate(counts):
        given = position * count // free
        if (position + 1) * count // free > given:
            return source, given
        position, free = position - given, free - count
    raise IndexError("The position lies beyond the epoch.")
