"""How far a caption can be trusted, from the model's probability and a judge's opinion."""

import math

# These weights are set by judgement, and not fitted. A usual caption gets about one half.
_PER_LOG_PROBABILITY, _USUAL_LOG_PROBABILITY = 2.0, -0.8
_PER_COSINE, _USUAL_COSINE = 30.0, 0.08


def confidence_of(log_probability: float, tokens: int, cosine: float | None) -> float:
    """Return a number from 0 to 1. `tokens` counts the end mark, and `cosine` is the judge's."""
    odds = _PER_LOG_PROBABILITY * (log_probability / tokens - _USUAL_LOG_PROBABILITY)
    if cosine is not None:
        odds += _PER_COSINE * (cosine - _USUAL_COSINE)
    return (1 + math.tanh(odds / 2)) / 2
