"""The two ways into the shared encoder."""

import math

import torch
from torch import Tensor, nn

from paracap.trainer.models.kernels.dropout import Dropout
from paracap.trainer.models.shared.layers import Architecture, Linear


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[items] to [items, width]. Computed, not looked up, so that no length is too long."""
    steps = torch.arange(0, width, 2, device=positions.device, dtype=torch.float32)
    angles = positions[:, None] * torch.exp(steps * (-math.log(10_000) / width))
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]


class TextEmbedding(nn.Module):
    """Masumura et al., eq. 5 and 6; the decoder has one of its own (eq. 14 and 15)."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.width = shape.width
        self.tokens = nn.Embedding(shape.vocabulary_size, shape.width)
        nn.init.normal_(self.tokens.weight, std=shape.width**-0.5)
        self.dropout = Dropout(shape.dropout)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Two times [items] to [items, width]."""
        words = self.tokens(tokens) * self.width**0.5
        return self.dropout(words + sinusoids(positions, self.width).to(words.dtype))


class ImageEmbedding(nn.Module):
    """Masumura et al., eq. 7. Regions have no order, so they get no positions."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.projection = Linear(shape.feature_size, shape.width)
        self.dropout = Dropout(shape.dropout)

    def forward(self, features: Tensor) -> Tensor:
        """[items, feature size], of any floating type, to [items, width]."""
        return self.dropout(self.projection(features.to(self.projection.bias.dtype)))
