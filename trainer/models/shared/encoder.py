"""The shared encoder (Masumura et al., eq. 9)."""

from torch import Tensor, nn

from paracap.trainer.models.kernels.dropout import Dropout
from paracap.trainer.models.placement import placed
from paracap.trainer.models.shared.layers import FeedForward, SelfAttention
from paracap.trainer.models.shared.packing import Layout
from paracap.trainer.models.shared.settings import ModelSettings


class EncoderBlock(nn.Module):
    def __init__(self, config: ModelSettings) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width)
        self.attention = SelfAttention(config)
        self.feed_forward_norm = nn.LayerNorm(config.width)
        self.feed_forward = FeedForward(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), layout, False))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class Encoder(nn.Module):
    def __init__(self, config: ModelSettings) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            placed(EncoderBlock(config)) for _ in range(config.encoder_layers)
        )
        self.norm = nn.LayerNorm(config.width)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        """`x` and the result are [items, width]."""
        for block in self.blocks:
            x = block(x, layout)
        return self.norm(x)
