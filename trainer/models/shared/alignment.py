"""The image-to-text transformation of Wen et al. and its two losses. It has no weights.

Heads are slices of the channels. All of it runs in fp32.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from paracap.trainer.models.shared.packing import Layout, Vectors


@dataclass(frozen=True)
class Subsets:
    """Sets of words, each within one sentence. A small set repeats its first word, at no share."""

    items: Tensor  # [subsets, largest size]
    shares: Tensor  # [subsets, largest size]: 1 / size for each member
    weights: Tensor  # [subsets]


@dataclass(frozen=True)
class Alignment:
    logits: Tensor  # [items, heads, regions], very low at padded regions
    weights: Tensor  # The same shape: eq. 1.
    transformed: Tensor  # [items, width]: eq. 2, with the heads joined.


_NO_REGION = -1e9  # Finite, since a share of 0 times infinity is not a number.


def align(words: Tensor, by_source: Layout, image: Vectors, heads: int, scale: float) -> Alignment:
    """`words` is [items, width], and `by_source` groups them by their image."""
    queries = by_source.pad(words.float() * scale).unflatten(2, (heads, -1)).transpose(1, 2)
    regions = image.layout.pad(image.values.float()).unflatten(2, (heads, -1)).transpose(1, 2)
    logits = queries @ regions.transpose(2, 3)
    if (mask := image.layout.key_mask) is not None:
        logits = logits.masked_fill(~mask, _NO_REGION)
    weights = logits.softmax(3)
    by_item = [
        by_source.pack(part.transpose(1, 2)) for part in (logits, weights, weights @ regions)
    ]
    return Alignment(by_item[0], by_item[1], by_item[2].flatten(1))


def distance_loss(words: Tensor, alignment: Alignment, word_weights: Tensor) -> Tensor:
    """Compute eq. 3. `word_weights`, [items], hold the TF-IDF."""
    words, transformed = words.float(), alignment.transformed
    squares = words.square().sum(1) * transformed.square().sum(1)
    cosines = (words * transformed).sum(1) * squares.clamp(min=1e-16).rsqrt()
    return ((1 - cosines) * word_weights).sum()


def partial_order_loss(
    alignment: Alignment, subsets: Subsets, margin: float, hinge: bool
) -> Tensor:
    """Compute eq. 10, averaged over heads, as the hinge that enforces eq. 9 or as printed."""
    members = subsets.items.flatten()
    logits = alignment.logits.index_select(0, members).unflatten(0, subsets.items.shape)
    weights = alignment.weights.index_select(0, members).unflatten(0, subsets.items.shape)
    # Eq. 6 and 7: the mean word's logits are the mean of the words' logits.
    joint = (logits * subsets.shares[:, :, None, None]).sum(1).softmax(2)
    excess = margin - weights.amax(1) + joint
    penalty = excess.relu() if hinge else -(-excess).relu()
    real = logits[:, 0] > _NO_REGION
    return (torch.where(real, penalty, 0).sum(2).mean(1) * subsets.weights).sum()
