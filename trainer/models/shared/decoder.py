"""The shared decoder (Masumura et al., eq. 11 to 15): teacher-forced, and step by step."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from paracap.trainer.models.kernels.dropout import Dropout
from paracap.trainer.models.kernels.softmax import Softmax
from paracap.trainer.models.placement import placed
from paracap.trainer.models.protocols import Bans
from paracap.trainer.models.shared.base_decoder import Decoder
from paracap.trainer.models.shared.embeddings import TextEmbedding
from paracap.trainer.models.shared.layers import (
    CrossAttention,
    FeedForward,
    SelfAttention,
)
from paracap.trainer.models.shared.packing import Layout, Targets, Vectors
from paracap.trainer.models.shared.settings import ModelSettings
from paracap.trainer.models.stepping import STRETCH, Ancestry, has_fixed_shapes

_ROWS_IN_A_TILE = 16  # A CPU multiplies 32 rows faster than 31.


class DecoderBlock(nn.Module):
    def __init__(self, config: ModelSettings) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width)
        self.attention = SelfAttention(config)
        self.cross_attention_norm = nn.LayerNorm(config.width)
        self.cross_attention = CrossAttention(config)
        self.feed_forward_norm = nn.LayerNorm(config.width)
        self.feed_forward = FeedForward(config)
        self.dropout = Dropout(config.dropout)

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


class TransformerDecoder(Decoder):
    is_one_graph = True

    def __init__(self, config: ModelSettings, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding = TextEmbedding(config, vocabulary_size)
        self.blocks = nn.ModuleList(
            placed(DecoderBlock(config)) for _ in range(config.decoder_layers)
        )
        self.norm = nn.LayerNorm(config.width)
        self.softmax = Softmax(config.width, vocabulary_size)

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
        """Return the last block's attention to the source."""
        *earlier, last = cast(list[DecoderBlock], list(self.blocks))
        x = self.embedding(targets.inputs.tokens, targets.inputs.positions)
        for block in earlier:
            x = block(x, targets, memory)
        x = last.cross_attention_norm(last.read_prefix(x, targets))
        return last.cross_attention.weights_by_item(x, targets.by_source, memory)

    def start(self, memory: Vectors, steps: int) -> "TransformerState":
        return TransformerState(self, memory, steps)

    def source_weights(self, config: ModelSettings) -> int:
        return 2 * config.decoder_layers * config.width**2  # The keys and the values.

    def recomputed_blocks(self) -> list[nn.Module]:
        return list(self.blocks)

    def compiled_methods(self) -> list[tuple[nn.Module, str]]:
        return [(self, "forward"), (self, "advance")]

    def advance(
        self,
        tokens: Tensor,
        position: Tensor,
        by_source: Layout,
        cache: Tensor,
        slots: Tensor | None,
        ancestry: Tensor | None,
        projected: list[Tensor],
        mask: Tensor | None,
    ) -> Tensor:
        """Take one step of a decoding. `cache` and `projected` have an entry for each block."""
        x = self.embedding(by_source.pack(tokens.view(by_source.rows, -1)), position)
        for number, block in enumerate(cast(list[DecoderBlock], list(self.blocks))):
            x = x + block.attention.step(
                block.attention_norm(x), by_source, cache[number], slots, ancestry
            )
            x = block.read_source(x, by_source, projected[number], mask)
        return by_source.pad(self.softmax(self.norm(x))).flatten(0, 1)


class TransformerState:
    """The caches of a decoding of at most `steps` steps. It starts with one row a source."""

    def __init__(self, decoder: TransformerDecoder, memory: Vectors, steps: int) -> None:
        self.sources, self.device = memory.layout.rows, memory.values.device
        self._decoder, self._mask = decoder, memory.layout.key_mask
        self._projected = [
            block.cross_attention.project(memory.values, memory.layout).contiguous()
            for block in cast(list[DecoderBlock], list(decoder.blocks))
        ]
        first = self._projected[0]
        self._cache = first.new_empty(len(self._projected), *first.shape[:3], 0, first.shape[4])
        self._ancestry = Ancestry(first.new_empty(self.sources, 1, 0, dtype=torch.bool), steps)
        self._position = first.new_zeros(1, dtype=torch.int64)
        self._is_fixed = has_fixed_shapes(self.device)

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        ancestry, each = self._ancestry, len(tokens) // self.sources
        taken = ancestry.extend()
        slots = ancestry.visible.shape[2]
        left = ancestry.steps_left
        if slots + each * min(left, STRETCH // 2) * (not self._is_fixed) > self._cache.shape[4]:
            spare = 0 if self._is_fixed else min(left, max(STRETCH, ancestry.length))
            self._move_cache(slots + each * spare, None, ancestry.used - each)
        position, self._position = self._position, self._position + 1
        # So long as a source has had one row, every slot is an ancestor, unless it is spare.
        visible = ancestry.visible[:, None] if self._is_fixed or slots > ancestry.length else None
        cache, going = self._cache[..., :slots, :], self._going(each, ended)
        places = taken if self._is_fixed else None
        return self._decoder.advance(
            tokens, position, going, cache, places, visible, self._projected, self._mask
        )

    def _going(self, each: int, ended: Tensor | None) -> Layout:
        """A CPU leaves out the rows that have ended. A GPU would lose more by waiting for them."""
        if ended is not None and not self._is_fixed:
            going = ~ended.numpy()
            going[np.flatnonzero(~going)[: -going.sum() % _ROWS_IN_A_TILE]] = True
            if not going.all():
                return Layout.where(going.reshape(self.sources, each))
        return Layout(self.sources, each)

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        if sources is not None:
            self.sources = len(sources)
            self._projected = [keys.index_select(1, sources) for keys in self._projected]
            self._mask = None if self._mask is None else self._mask[sources]
            self._move_cache(self._cache.shape[4], sources, self._ancestry.used)
        self._ancestry.select(rows, self.sources)

    def _move_cache(self, slots: int, sources: Tensor | None, filled: int) -> None:
        blocks, _, _, heads, _, head_width = self._cache.shape
        used = self._cache[..., :filled, :]
        # A mask cannot hide a NaN in a spare slot.
        allocate = used.new_zeros if self._is_fixed else used.new_empty
        self._cache = allocate(blocks, 2, self.sources, heads, slots, head_width)
        self._cache[..., :filled, :] = used if sources is None else used[:, :, sources]
