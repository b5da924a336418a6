"""Corpus BLEU (Papineni et al., 2002)."""

import math

import numpy as np

from trainer.metrics.ngrams import CorpusCounts, OrderCounts

# pycocoevalcap's guards against 0 / 0. They show in the score when an order has no match.
NUMERATOR_GUARD = 1e-15
DENOMINATOR_GUARD = 1e-9


def bleu(corpus: CorpusCounts) -> list[float]:
    """BLEU-1 to BLEU-4, from counts summed over all images."""
    length_ratio = _ratio(int(corpus.candidate_lengths.sum()), _closest_reference_length(corpus))
    brevity_penalty = math.exp(min(0.0, 1 - 1 / length_ratio))
    scores = []
    precision_product = 1.0
    for order, counts in enumerate(corpus.orders, start=1):
        precision_product *= _ratio(_clipped_matches(counts), int(counts.candidates.count.sum()))
        scores.append(brevity_penalty * math.pow(precision_product, 1 / order))
    return scores


def _ratio(numerator: int, denominator: int) -> float:
    return (numerator + NUMERATOR_GUARD) / (denominator + DENOMINATOR_GUARD)


def _clipped_matches(counts: OrderCounts) -> int:
    most_in_a_reference = np.zeros_like(counts.candidates.count)
    np.maximum.at(
        most_in_a_reference,
        counts.shared_candidate_rows,
        counts.references.count[counts.shared_reference_rows],
    )
    return int(np.minimum(counts.candidates.count, most_in_a_reference).sum())


def _closest_reference_length(corpus: CorpusCounts) -> int:
    """Summed over the images. Of two references equally close, the shorter counts."""
    images, lengths = corpus.reference_images, corpus.reference_lengths
    distances = np.abs(lengths - corpus.candidate_lengths[images])
    closest_first = np.lexsort((lengths, distances, images))
    first_of_image = np.searchsorted(images, np.arange(len(corpus.candidate_lengths)))
    return int(lengths[closest_first[first_of_image]].sum())
