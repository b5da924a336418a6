"""BLEU (Papineni et al., 2002), of a corpus or of single sentences."""

import numpy as np

from paracap.trainer.metrics.ngrams import MAX_ORDER, Floats, NgramCounts

# pycocoevalcap's guards against 0 / 0. They show in the score when an order has no match.
_NUMERATOR_GUARD = 1e-15
_DENOMINATOR_GUARD = 1e-9
_ORDERS = np.arange(1, MAX_ORDER + 1)


def bleu_statistics(counts: NgramCounts) -> Floats:
    """Return [images, candidates, 10]: the five numerators of BLEU's ratios, then the denominators.

    The first ratio is the candidate's length over the closest reference's. The others are the
    clipped precisions of the four orders.
    """
    made, true = counts.candidate_lengths[..., None], counts.reference_lengths[:, None]
    # Of two references that are equally close, the shorter counts.
    distances = np.where(true < 0, np.inf, np.abs(true - made + 0.25))
    closest = np.take_along_axis(counts.reference_lengths, distances.argmin(2), 1)[..., None]
    clipped = np.minimum(counts.candidates, counts.references.max(1, keepdims=True))
    matches = counts.sum_by_group(clipped).transpose(0, 2, 1)
    return np.concatenate([made, matches, closest, np.maximum(made + 1 - _ORDERS, 0)], 2)


def bleu(statistics: Floats) -> Floats:
    """Turn statistics, [..., 10], into BLEU-1 to BLEU-4. A corpus's are the sums of its images'."""
    numerators, denominators = statistics[..., : MAX_ORDER + 1], statistics[..., MAX_ORDER + 1 :]
    ratios = (numerators + _NUMERATOR_GUARD) / (denominators + _DENOMINATOR_GUARD)
    brevity_penalty = np.exp(np.minimum(1 - 1 / ratios[..., :1], 0))
    return brevity_penalty * ratios[..., 1:].cumprod(-1) ** (1 / _ORDERS)
