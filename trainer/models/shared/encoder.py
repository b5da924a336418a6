"""The shared encoder (Masumura et al., eq. 9)."""

from torch import Tensor, nn

from paracap.trainer.models.kernels.dropout import Dropout
from paracap.trainer.models.shared.layers import Architecture, FeedForward, SelfAttention
from paracap.trainer.models.shared.packing import Layout


class EncoderBlock(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(shape.width)
        self.attention = SelfAttention(shape)
        self.feed_forward_norm = nn.LayerNorm(shape.width)
        self.feed_forward = FeedForward(shape)
        self.dropout = Dropout(shape.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), layout, False))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class Encoder(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(EncoderBlock(shape) for _ in range(shape.encoder_layers))
        self.norm = nn.LayerNorm(shape.width)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        """[items, width] to the same."""
        for block in self.blocks:
            x = block(x, layout)
        return self.norm(x)
