"""Decoding with a pretrained model. Each prompt is computed once, for all its beams or samples."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from paracap.trainer.models.pretrained.collator import Rows
from paracap.trainer.models.pretrained.language_model import LanguageModel


def _next_positions(prompts: Rows) -> Tensor:
    return prompts.positions.amax((0, 2)) + 1


class SharedRowState:
    """A source's beams or samples lie in one row of the cache, and share the prompt in it.

    Each step appends one token for each of them. When beams change places, only a mask moves.
    """

    def __init__(self, model: LanguageModel, prompts: Rows, vectors: list[Tensor]) -> None:
        self._model = model
        self._cache: Any = DynamicCache()  # Without a config, it keeps what a window would drop.
        self.sources, self.device = len(prompts.tokens), prompts.tokens.device
        mask = model.mask_of(prompts)
        model.logits(prompts.tokens, prompts.positions, mask, 1, vectors, self._cache)
        self._visible = (prompts.branches == 0)[:, None]  # [sources, beams, places in the cache]
        self._key_offsets = prompts.offsets
        self._offsets, self._positions = self._visible.sum((1, 2)), _next_positions(prompts)

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        tokens = tokens.view(self.sources, -1)
        beams = tokens.shape[1]
        itself = torch.eye(beams, dtype=torch.bool, device=self.device).expand(self.sources, -1, -1)
        self._visible = torch.cat([self._visible, itself], 2)
        offsets = self._offsets[:, None].expand_as(tokens)
        self._key_offsets = torch.cat([self._key_offsets, offsets], 1)
        mask = self._model.mask(self._visible, offsets, self._key_offsets)
        positions = self._positions[:, None].expand(3, *tokens.shape)
        self._offsets, self._positions = self._offsets + 1, self._positions + 1
        return self._model.logits(tokens, positions, mask, beams, (), self._cache).log_softmax(1)

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        if sources is not None:
            self.sources = len(sources)
            self._cache.reorder_cache(sources)
            self._key_offsets = self._key_offsets[sources]
            self._offsets, self._positions = self._offsets[sources], self._positions[sources]
        self._visible = self._visible.flatten(0, 1)[rows].unflatten(0, (self.sources, -1))


class OwnRowState:
    """Each beam or sample has its own copy of the cache, for layers that ignore a mask."""

    def __init__(self, model: LanguageModel, prompts: Rows, vectors: list[Tensor]) -> None:
        self._model = model
        self._cache: Any = DynamicCache(config=model.network.config)
        self.sources, self.device = len(prompts.tokens), prompts.tokens.device
        self._positions = _next_positions(prompts)
        # The padding moves to the left, so that every row goes on from its last real token.
        self._mask, order = (prompts.branches == 0).sort(stable=True)
        positions = prompts.positions.gather(2, order.expand(3, -1, -1))
        model.logits(
            prompts.tokens.gather(1, order), positions, self._mask, 1, vectors, self._cache
        )

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=True)
        positions = self._positions[:, None].expand(3, -1, -1)
        self._positions = self._positions + 1
        logits = self._model.logits(tokens[:, None], positions, self._mask, 1, (), self._cache)
        return logits.log_softmax(1)

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        self.sources = self.sources if sources is None else len(sources)
        self._cache.reorder_cache(rows)
        self._mask, self._positions = self._mask[rows], self._positions[rows]
