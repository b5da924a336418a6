"""Attention and feed-forward layers on packed sequences."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from paracap.trainer.models.kernels.dropout import Dropout, is_eager_on_cpu
from paracap.trainer.models.kernels.linear import Linear
from paracap.trainer.models.shared.packing import Layout, Vectors
from paracap.trainer.models.shared.settings import ModelSettings

FEW_QUERIES = 64


class _Attention(nn.Module):
    def __init__(self, config: ModelSettings) -> None:
        super().__init__()
        self.heads = config.heads
        self.head_width = config.width // config.heads
        self.out = Linear(config.width, config.width)
        self.dropout = Dropout(config.dropout)

    def split_heads(self, x: Tensor) -> Tensor:
        """Turn [rows, length, n * width] into [n, rows, heads, length, head width]."""
        rows, length, _ = x.shape
        return x.view(rows, length, -1, self.heads, self.head_width).permute(2, 0, 3, 1, 4)

    def weights(self, query: Tensor, key: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
        """Return the attention weights, [rows, heads, queries, keys]."""
        scores = (query @ key.transpose(2, 3)).mul_(self.head_width**-0.5)
        if causal:
            mask = torch.ones_like(scores[0, 0], dtype=torch.bool).tril_()
        if mask is not None:
            scores = scores.add_(torch.where(mask, 0.0, -torch.inf))
        return scores.softmax(3)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False
    ) -> Tensor:
        """Take three [rows, heads, length, head width], and return [rows, length, width]."""
        plainly = self.dropout.active or torch.is_grad_enabled()
        if is_eager_on_cpu(query) and (plainly or query.shape[2] <= FEW_QUERIES):
            # torch's fused CPU kernel has no dropout, and is slow on short rows.
            weights = self.weights(query, key, mask, causal)
            # An idle dropout is not called, or the shape would decide which modules ZeRO 3 sees.
            mixed = (self.dropout(weights) if self.dropout.active else weights) @ value
        else:
            rate = self.dropout.rate if self.training else 0.0
            mixed = nn.functional.scaled_dot_product_attention(
                query, key, value, mask, rate, is_causal=causal
            )
        return mixed.transpose(1, 2).flatten(2)


class SelfAttention(_Attention):
    def __init__(self, config: ModelSettings) -> None:
        super().__init__(config)
        self.qkv = Linear(config.width, 3 * config.width)

    def forward(self, x: Tensor, layout: Layout, causal: bool) -> Tensor:
        """`x` is [items, width]. Padding lies to the right, so a causal mask hides it too."""
        query, key, value = self.split_heads(layout.pad(self.qkv(x))).unbind()
        mixed = self.attend(query, key, value, None if causal else layout.key_mask, causal)
        return self.out(layout.pack(mixed))

    def step(
        self, x: Tensor, by_source: Layout, cache: Tensor, slots: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        """`x` is [items, width], and `cache` is [2, sources, heads, slots, head width]. A source's
        rows fill its `slots`, or else its last ones, and each reads those that `mask` gives it."""
        projected = self.split_heads(by_source.pad(self.qkv(x)))
        # A CPU fills a slice several times as fast as the same places by their indices.
        places = slice(-projected.shape[3], None) if slots is None else slots
        cache[:, :, :, places] = projected[1:].to(cache.dtype)
        return self.out(by_source.pack(self.attend(projected[0], cache[0], cache[1], mask)))


class CrossAttention(_Attention):
    def __init__(self, config: ModelSettings) -> None:
        super().__init__(config)
        self.query = Linear(config.width, config.width)
        self.key_value = Linear(config.width, 2 * config.width)

    def project(self, memory: Tensor, layout: Layout) -> Tensor:
        """Return each source's keys and values, [2, sources, heads, length, head width]."""
        return self.split_heads(layout.pad(self.key_value(memory)))

    def forward(
        self, x: Tensor, by_source: Layout, projected: Tensor, mask: Tensor | None
    ) -> Tensor:
        """`x` is [items, width]. All tokens that read one source form one row of queries."""
        query = self.split_heads(by_source.pad(self.query(x))).squeeze(0)
        key, value = projected.unbind()
        return self.out(by_source.pack(self.attend(query, key, value, mask)))

    def weights_by_item(self, x: Tensor, by_source: Layout, memory: Vectors) -> Tensor:
        """Return each item's attention weights, [items, heads, keys]."""
        query = self.split_heads(by_source.pad(self.query(x)))[0]
        key = self.project(memory.values, memory.layout)[0]
        return by_source.pack(
            self.weights(query, key, memory.layout.key_mask, False).transpose(1, 2)
        )


class FeedForward(nn.Module):
    def __init__(self, config: ModelSettings) -> None:
        super().__init__()
        self.up = Linear(config.width, config.feed_forward)
        self.uses_gelu = config.activation == "gelu"
        self.dropout = Dropout(config.dropout)
        self.down = Linear(config.feed_forward, config.width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.up(x)
        return self.down(self.dropout(gelu(x)) if self.uses_gelu else self.dropout.after_relu(x))
