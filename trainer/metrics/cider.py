"""CIDEr-D (Vedantam et al., 2015), which pycocoevalcap reports as CIDEr."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from paracap.trainer.metrics.ngrams import (
    Floats,
    Hashes,
    NgramCounts,
    Words,
    distinct_ngrams,
    in_batches,
)

_SIGMA = 6.0
_SCALE = 10.0


@dataclass(frozen=True)
class DocumentFrequencies:
    """How rare each n-gram is in a corpus, where a document is all the references of an image.

    Only the n-grams of more than one image are stored. The others weigh as much as unseen ones.
    """

    images: int
    hashes: Hashes  # Sorted. The last is no n-gram, and gives every search a place to land.
    weights: Floats  # log(images / images that have the n-gram)

    @classmethod
    def of(cls, references: Iterable[Sequence[Words]]) -> "DocumentFrequencies":
        images, once_an_image = 0, []
        for batch in in_batches(references):
            once_an_image.append(distinct_ngrams(batch))
            images += len(batch)
        hashes, counts = np.unique(np.concatenate(once_an_image), return_counts=True)
        shared = counts > 1
        weights = np.log(images / np.append(counts[shared], 1))
        return cls(images, np.append(hashes[shared], ~np.uint64(0)), weights)

    def idf(self, hashes: Hashes) -> Floats:
        """Return the inverse document frequency of each n-gram."""
        # A binary search is several times as fast when it is asked in order.
        order, idf = hashes.argsort(), np.empty(len(hashes))
        wanted = hashes[order]
        rows = np.searchsorted(self.hashes, wanted)
        idf[order] = np.where(
            self.hashes[rows] == wanted, self.weights[rows], math.log(self.images)
        )
        return idf


def cider_d(counts: NgramCounts, frequencies: DocumentFrequencies) -> Floats:
    """Return each candidate's score, [images, candidates], from clipped TF-IDF cosines."""
    squared_idf = frequencies.idf(counts.hashes)[:, None] ** 2
    made, true = counts.candidates, counts.references
    made_norms = counts.sum_by_group(made * made * squared_idf)
    true_norms = counts.sum_by_group(true * true * squared_idf)
    shared = np.flatnonzero(made.sum(1) * true.sum(1))
    clipped = np.minimum(made[shared, :, None], true[shared, None])
    products = counts.sum_by_group(clipped * (true[shared] * squared_idf[shared])[:, None], shared)
    norms = np.sqrt(made_norms[..., None] * true_norms[:, :, None])
    cosines = (products / np.where(norms > 0, norms, 1)).mean(1)  # [images, candidates, references]
    gaps = counts.candidate_lengths[..., None] - counts.reference_lengths[:, None]
    totals = (cosines * np.exp(-(gaps**2) / (2 * _SIGMA**2))).sum(2)
    return _SCALE * totals / (counts.reference_lengths >= 0).sum(1, keepdims=True)
