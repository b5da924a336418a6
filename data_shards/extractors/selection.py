"""Select which of a detector's boxes become regions, as Anderson et al.'s bottom-up model does."""

import numpy as np
from numpy.typing import NDArray

LEAST_SCORE = 0.2
MOST_OVERLAP = 0.3

Floats = NDArray[np.float32]


def surviving_scores(boxes: Floats, scores: Floats) -> Floats:
    """Return each box's best score among the classes in which it survives NMS, or else 0.

    `boxes` is [boxes, 4] and `scores` [boxes, classes]. All classes share the boxes, so their
    overlaps are found once, and all classes go down their rankings together.
    """
    rivals = _overlaps(boxes) > MOST_OVERLAP
    np.fill_diagonal(rivals, False)
    classes = np.arange(scores.shape[1])
    suppressed = np.zeros(scores.T.shape, bool)
    for next_best in np.argsort(-scores, axis=0, kind="stable"):
        alive = ~suppressed[classes, next_best]
        suppressed[alive] |= rivals[next_best[alive]]
    return np.where(suppressed.T, np.float32(0), scores).max(axis=1)


def best_boxes(scores: Floats, fewest: int, most: int) -> NDArray[np.intp]:
    """Return the indices of the boxes to keep, best first."""
    count = np.clip(np.count_nonzero(scores >= LEAST_SCORE), fewest, most)
    return np.argsort(-scores, kind="stable")[:count]


def _overlaps(boxes: Floats) -> Floats:
    """Return the intersection over union of each pair of boxes, as [boxes, boxes]."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    sides = np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)
    shared, areas = sides.clip(0).prod(axis=2), (ends - starts).prod(axis=1)
    return shared / (areas[:, None] + areas - shared).clip(1e-9)
