"""Corpus BLEU (Papineni et al., 2002)."""

import math
from collections.abc import Sequence

import numpy as np

from paracap.trainer.metrics.ngrams import CorpusCounts, Integers, OrderCounts

# pycocoevalcap's guards against 0 / 0. They show in the score when an order has no match.
NUMERATOR_GUARD = 1e-15
DENOMINATOR_GUARD = 1e-9


def bleu_counts(corpus: CorpusCounts) -> Integers:
    """[images, 10]: the two lengths, and then each order's matches and n-grams."""
    images = len(corpus.candidate_lengths)
    columns = [corpus.candidate_lengths, _closest_reference_lengths(corpus)]
    for counts in corpus.orders:
        for values in (_clipped_matches(counts), counts.candidates.count):
            columns.append(np.bincount(counts.candidates.sentence, values, images).astype(np.int64))
    return np.stack(columns, 1)


def bleu(totals: Sequence[float]) -> list[float]:
    """BLEU-1 to BLEU-4, from `bleu_counts` summed over the images."""
    length, reference_length, *by_order = totals
    brevity_penalty = math.exp(min(0.0, 1 - 1 / _ratio(length, reference_length)))
    scores = []
    precision_product = 1.0
    for order, (matches, ngrams) in enumerate(zip(by_order[::2], by_order[1::2], strict=True), 1):
        precision_product *= _ratio(matches, ngrams)
        scores.append(brevity_penalty * math.pow(precision_product, 1 / order))
    return scores


def _ratio(numerator: float, denominator: float) -> float:
    return (numerator + NUMERATOR_GUARD) / (denominator + DENOMINATOR_GUARD)


def _clipped_matches(counts: OrderCounts) -> Integers:
    most_in_a_reference = np.zeros_like(counts.candidates.count)
    np.maximum.at(
        most_in_a_reference,
        counts.shared_candidate_rows,
        counts.references.count[counts.shared_reference_rows],
    )
    return np.minimum(counts.candidates.count, most_in_a_reference)


def _closest_reference_lengths(corpus: CorpusCounts) -> Integers:
    """Of two references equally close, the shorter counts."""
    images, lengths = corpus.reference_images, corpus.reference_lengths
    distances = np.abs(lengths - corpus.candidate_lengths[images])
    closest_first = np.lexsort((lengths, distances, images))
    first_of_image = np.searchsorted(images, np.arange(len(corpus.candidate_lengths)))
    return lengths[closest_first[first_of_image]]
