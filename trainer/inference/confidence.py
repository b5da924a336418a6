"""How far a caption can be trusted, from the model's probability and a judge's opinion."""

import math

# A logistic regression gave these weights, for whether the default model's caption of a Flickr8k
# validation photo scores above the median. A usual caption of that model gets about one half.
_PER_LOG_PROBABILITY, _USUAL_LOG_PROBABILITY = 5.0, -0.45
_PER_COSINE, _USUAL_COSINE = 24.0, 0.09


def confidence_of(log_probability: float, tokens: int, cosine: float | None) -> float:
    """Return a number from 0 to 1. `tokens` counts the end mark, and `cosine` is the judge's."""
    odds = _PER_LOG_PROBABILITY * (log_probability / tokens - _USUAL_LOG_PROBABILITY)
    if cosine is not None:
        odds += _PER_COSINE * (cosine - _USUAL_COSINE)
    return (1 + math.tanh(odds / 2)) / 2
