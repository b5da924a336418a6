"""The shared decoder (Masumura et al., eq. 11 to 15): teacher-forced, and step by step."""

from typing import cast

import torch
from torch import Tensor, nn

from trainer.models.dropout import Dropout
from trainer.models.embeddings import TextEmbedding
from trainer.models.layers import Architecture, CrossAttention, FeedForward, SelfAttention
from trainer.models.packing import Layout, Targets, Vectors
from trainer.models.softmax import Bans, Softmax


class DecoderBlock(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(shape.width)
        self.attention = SelfAttention(shape)
        self.cross_attention_norm = nn.LayerNorm(shape.width)
        self.cross_attention = CrossAttention(shape)
        self.feed_forward_norm = nn.LayerNorm(shape.width)
        self.feed_forward = FeedForward(shape)
        self.dropout = Dropout(shape.dropout)

    def forward(self, x: Tensor, targets: Targets, memory: Vectors) -> Tensor:
        x = self.read_prefix(x, targets)
        projected = self.cross_attention.project(memory.values, memory.layout)
        return self.read_source(x, targets.by_source, projected, memory.layout.key_mask)

    def read_prefix(self, x: Tensor, targets: Targets) -> Tensor:
        return x + self.dropout(self.attention(self.attention_norm(x), targets.inputs.layout, True))

    def read_source(
        self, x: Tensor, by_source: Layout, projected: Tensor, mask: Tensor | None
    ) -> Tensor:
        read = self.cross_attention(self.cross_attention_norm(x), by_source, projected, mask)
        x = x + self.dropout(read)
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class TransformerDecoder(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.embedding = TextEmbedding(shape)
        self.blocks = nn.ModuleList(DecoderBlock(shape) for _ in range(shape.decoder_layers))
        self.norm = nn.LayerNorm(shape.width)
        self.softmax = Softmax(shape.width, shape.vocabulary_size)

    def forward(
        self,
        memory: Vectors,
        targets: Targets,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None = None,
    ) -> Tensor:
        x = self.embedding(targets.inputs.tokens, targets.inputs.positions)
        for block in self.blocks:
            x = block(x, targets, memory)
        return self.softmax(self.norm(x), targets.outputs, token_weights, smoothing, bans)

    def attention(self, memory: Vectors, targets: Targets) -> Tensor:
        """The last block's."""
        *earlier, last = cast(list[DecoderBlock], list(self.blocks))
        x = self.embedding(targets.inputs.tokens, targets.inputs.positions)
        for block in earlier:
            x = block(x, targets, memory)
        x = last.cross_attention_norm(last.read_prefix(x, targets))
        return last.cross_attention.weights_by_item(x, targets.by_source, memory)

    def start(self, memory: Vectors, steps: int) -> "TransformerState":
        return TransformerState(self, memory, steps)


class TransformerState:
    """The caches of a decoding of at most `steps` steps. It starts with one row a source."""

    def __init__(self, decoder: TransformerDecoder, memory: Vectors, steps: int) -> None:
        self.sources, self.device = memory.layout.rows, memory.values.device
        self._decoder = decoder
        self._blocks = cast(list[DecoderBlock], list(decoder.blocks))
        self._mask = memory.layout.key_mask
        self._projected = [
            block.cross_attention.project(memory.values, memory.layout).contiguous()
            for block in self._blocks
        ]
        shape = (steps, len(self._blocks), self.sources, 2 * memory.values.shape[1])
        self._cache = self._projected[0].new_empty(shape)
        self._spare = self._cache.new_empty(0)
        self._length = 0

    def step(self, tokens: Tensor) -> Tensor:
        x = self._decoder.embedding(tokens, torch.full_like(tokens[:1], self._length))
        self._length += 1
        by_source = Layout(self.sources, len(tokens) // self.sources)
        for number, block in enumerate(self._blocks):
            cache = self._cache[: self._length, number]
            x = x + block.attention.step(block.attention_norm(x), cache)
            x = block.read_source(x, by_source, self._projected[number], self._mask)
        return self._decoder.softmax.log_probabilities(self._decoder.norm(x))

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        if sources is not None:
            self.sources = len(sources)
            self._projected = [keys.index_select(1, sources) for keys in self._projected]
            self._mask = None if self._mask is None else self._mask[sources]
        # Two buffers take turns, and only the steps so far are copied.
        steps, layers, _, size = self._cache.shape
        target = self._spare.resize_(steps, layers, len(rows), size)
        if self._length:
            torch.index_select(self._cache[: self._length], 2, rows, out=target[: self._length])
        self._cache, self._spare = target, self._cache
