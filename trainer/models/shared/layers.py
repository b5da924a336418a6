"""Attention and feed-forward layers on packed sequences."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from paracap.data_shards.common.matmul import linear, suits_onednn
from paracap.trainer.models.kernels.dropout import Dropout, is_eager_on_cpu
from paracap.trainer.models.shared.packing import Layout, Vectors

FEW_QUERIES = 64
# For so many rows, MKL's product is faster with the weight on the left.
FEW_ROWS = range(8, 57 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 257)


@dataclass(frozen=True)
class Architecture:
    vocabulary_size: int
    feature_size: int
    width: int
    heads: int
    feed_forward: int
    encoder_layers: int
    decoder_layers: int
    activation: str
    dropout: float
    decoder: str = "transformer"
    lstm_size: int = 512
    attention_size: int = 512
    lstm_dropout: float = 0.5


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """`input` is [items, inputs]."""
        few = not torch.is_grad_enabled() and is_eager_on_cpu(input) and len(input) in FEW_ROWS
        if few and not suits_onednn(input, self.weight):
            return torch.addmm(self.bias[:, None], self.weight, input.T).T
        return linear(input, self.weight, self.bias)


class _Attention(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.heads = shape.heads
        self.head_width = shape.width // shape.heads
        self.out = Linear(shape.width, shape.width)
        self.dropout = Dropout(shape.dropout)

    def split_heads(self, x: Tensor) -> Tensor:
        """[rows, length, n * width] to [n, rows, heads, length, head width]."""
        rows, length, _ = x.shape
        return x.view(rows, length, -1, self.heads, self.head_width).permute(2, 0, 3, 1, 4)

    def weights(self, query: Tensor, key: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
        """[rows, heads, queries, keys]."""
        scores = (query @ key.transpose(2, 3)).mul_(self.head_width**-0.5)
        if causal:
            mask = torch.ones_like(scores[0, 0], dtype=torch.bool).tril_()
        if mask is not None:
            scores = scores.add_(torch.where(mask, 0.0, -torch.inf))
        return scores.softmax(3)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False
    ) -> Tensor:
        """Three times [rows, heads, length, head width] to [rows, length, width]."""
        # With gradients no shape may decide which modules run: ZeRO 3 hangs if ranks differ.
        plainly = self.dropout.active or torch.is_grad_enabled()
        if is_eager_on_cpu(query) and (plainly or query.shape[2] <= FEW_QUERIES):
            # torch's fused CPU kernel has no dropout, and is slow on short rows.
            mixed = self.dropout(self.weights(query, key, mask, causal)) @ value
        else:
            rate = self.dropout.rate if self.training else 0.0
            mixed = nn.functional.scaled_dot_product_attention(
                query, key, value, mask, rate, is_causal=causal
            )
        return mixed.transpose(1, 2).flatten(2)


class SelfAttention(_Attention):
    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape)
        self.qkv = Linear(shape.width, 3 * shape.width)

    def forward(self, x: Tensor, layout: Layout, causal: bool) -> Tensor:
        """`x` is [items, width]. Padding lies to the right, so a causal mask hides it too."""
        query, key, value = self.split_heads(layout.pad(self.qkv(x))).unbind()
        mixed = self.attend(query, key, value, None if causal else layout.key_mask, causal)
        return self.out(layout.pack(mixed))

    def step(self, x: Tensor, by_source: Layout, cache: Tensor, mask: Tensor | None) -> Tensor:
        """`x` is [items, width]. A source's rows fill its last slots in `cache`, which is
        [2, sources, heads, slots, head width], and each reads the slots that `mask` gives it."""
        projected = self.split_heads(by_source.pad(self.qkv(x)))
        cache[:, :, :, -projected.shape[3] :] = projected[1:]
        return self.out(by_source.pack(self.attend(projected[0], cache[0], cache[1], mask)))


class CrossAttention(_Attention):
    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape)
        self.query = Linear(shape.width, shape.width)
        self.key_value = Linear(shape.width, 2 * shape.width)

    def project(self, memory: Tensor, layout: Layout) -> Tensor:
        """Keys and values, [2, sources, heads, length, head width], for all readers of a source."""
        return self.split_heads(layout.pad(self.key_value(memory)))

    def forward(
        self, x: Tensor, by_source: Layout, projected: Tensor, mask: Tensor | None
    ) -> Tensor:
        """`x` is [items, width]. All tokens that read one source form one row of queries."""
        query = self.split_heads(by_source.pad(self.query(x))).squeeze(0)
        key, value = projected.unbind()
        return self.out(by_source.pack(self.attend(query, key, value, mask)))

    def weights_by_item(self, x: Tensor, by_source: Layout, memory: Vectors) -> Tensor:
        """[items, heads, keys]."""
        query = self.split_heads(by_source.pad(self.query(x)))[0]
        key = self.project(memory.values, memory.layout)[0]
        return by_source.pack(
            self.weights(query, key, memory.layout.key_mask, False).transpose(1, 2)
        )


class FeedForward(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.up = Linear(shape.width, shape.feed_forward)
        self.uses_gelu = shape.activation == "gelu"
        self.dropout = Dropout(shape.dropout)
        self.down = Linear(shape.feed_forward, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.up(x)
        return self.down(self.dropout(gelu(x)) if self.uses_gelu else self.dropout.after_relu(x))
