"""Decoding with a pretrained model. Each prompt is computed once, for all its beams or samples."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from paracap.trainer.models.pretrained.collator import Rows
from paracap.trainer.models.pretrained.language_model import LanguageModel
from paracap.trainer.models.stepping import Ancestry


def _next_positions(prompts: Rows) -> Tensor:
    return prompts.positions.amax((0, 2)) + 1


class _SlottedCache(DynamicCache):
    """After the prompt, it writes keys and values into the slots that it is told."""

    taken: Tensor | None = None
    slots = 0

    def update(self, keys: Tensor, values: Tensor, layer: int, *rest: Any, **named: Any) -> Any:  # type: ignore[override]
        if self.taken is None:
            return super().update(keys, values, layer, *rest, **named)
        kept: Any = self.layers[layer]
        if more := self.slots - kept.keys.shape[2]:
            kept.keys, kept.values = (pad(one, (0, 0, 0, more)) for one in (kept.keys, kept.values))
        kept.keys.index_copy_(2, self.taken, keys.to(kept.keys))
        kept.values.index_copy_(2, self.taken, values.to(kept.values))
        return kept.keys, kept.values


class SharedRowState:
    """A source's beams or samples lie in one row of the cache, and share the prompt in it."""

    def __init__(
        self, model: LanguageModel, prompts: Rows, vectors: list[Tensor], steps: int
    ) -> None:
        self._model = model
        self._cache: Any = _SlottedCache()  # Without a config, it keeps what a window would drop.
        self.sources, self.device = len(prompts.tokens), prompts.tokens.device
        mask = model.mask_of(prompts)
        model.logits(prompts.tokens, prompts.positions, mask, 1, vectors, self._cache)
        self._ancestry = Ancestry((prompts.branches == 0)[:, None], steps)
        self._key_offsets = prompts.offsets
        self._offsets = self._ancestry.visible.sum((1, 2))
        self._positions = _next_positions(prompts)

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        tokens, cache = tokens.view(self.sources, -1), self._cache
        cache.taken = self._ancestry.extend()
        cache.slots = self._ancestry.visible.shape[2]
        offsets = self._offsets[:, None].expand_as(tokens)
        self._key_offsets = pad(self._key_offsets, (0, cache.slots - self._key_offsets.shape[1]))
        self._key_offsets.index_copy_(1, cache.taken, offsets)
        mask = self._model.mask(self._ancestry.visible, offsets, self._key_offsets)
        positions = self._positions[:, None].expand(3, *tokens.shape)
        self._offsets, self._positions = self._offsets + 1, self._positions + 1
        beams = tokens.shape[1]
        return self._model.logits(tokens, positions, mask, beams, (), cache).log_softmax(1)

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        if sources is not None:
            self.sources = len(sources)
            self._cache.reorder_cache(sources)
            self._key_offsets = self._key_offsets[sources]
            self._offsets, self._positions = self._offsets[sources], self._positions[sources]
        self._ancestry.select(rows, self.sources)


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
        self._mask = pad(self._mask, (0, 1), value=True)
        positions = self._positions[:, None].expand(3, -1, -1)
        self._positions = self._positions + 1
        logits = self._model.logits(tokens[:, None], positions, self._mask, 1, (), self._cache)
        return logits.log_softmax(1)

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        self.sources = self.sources if sources is None else len(sources)
        self._cache.reorder_cache(rows)
        self._mask, self._positions = self._mask[rows], self._positions[rows]
