"""The random sets of words for the partial-order loss (Wen et al., eq. 10)."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paracap.trainer.models.shared.alignment import Subsets


def _uniform(seeds: Sequence[int], count: int) -> NDArray[np.float64]:
    """Draw `count` numbers from each seed by SplitMix64, which needs no state and so no loop."""
    steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = np.array(seeds, np.uint64)[:, None] + steps
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(multiplier)
    return (bits >> np.uint64(11)) / 2**53


def draw_subsets(
    lengths: Sequence[int], seeds: Sequence[int], token_weights: Tensor, count: int, largest: int
) -> Subsets:
    """Draw `count` sets of 2 to `largest` words from each sentence. `lengths` count end marks.

    A sentence's sets depend on its seed alone, and so not on the batch or the ranks.
    """
    words = np.array(lengths) - 1
    starts, places = np.cumsum([0, *lengths[:-1]]), max(*lengths, largest)
    draws = _uniform(seeds, (1 + places) * count).reshape(len(words), 1 + places, count)
    sizes = 2 + (draws[:, 0] * (np.clip(words, 2, largest)[:, None] - 1)).astype(np.int64)
    lots = np.where(np.arange(places) < words[:, None, None], draws[:, 1:].swapaxes(1, 2), 2)
    chosen = lots.argsort(2, kind="stable")[:, :, :largest]
    member = np.arange(largest) < np.minimum(sizes, words[:, None].clip(1))[:, :, None]
    items = np.where(member, chosen, chosen[:, :, :1]) + starts[:, None, None]
    shares = member / member.sum(2, keepdims=True)
    weights = token_weights[torch.from_numpy(starts)] * torch.from_numpy(words >= 2)
    return Subsets(
        torch.from_numpy(items).flatten(0, 1),
        torch.from_numpy(shares).float().flatten(0, 1),
        weights.repeat_interleave(count),
    )
