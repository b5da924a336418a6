"""Sequences laid end to end, so that linear layers and the softmax never see padding.

Only attention needs rectangles. All indices are made on the host before the forward pass.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def _end_to_end(rows: Iterable[Iterable[int]]) -> Tensor:
    """Join rows of ids into one tensor. `torch.tensor` reads a list several times more slowly."""
    return torch.from_numpy(np.fromiter(chain.from_iterable(rows), np.int64))


@dataclass(frozen=True)
class Layout:
    """How packed items map to a rectangle of `rows` by `width`. None means: no padding."""

    rows: int
    width: int
    real: Tensor | None = None  # [rows, width], True where an item is
    item_of_cell: Tensor | None = None  # [rows * width]
    cell_of_item: Tensor | None = None  # [items]

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "Layout":
        rows, width = len(lengths), max(lengths)
        if min(lengths) == width:
            return cls(rows, width)
        return cls.where(np.arange(width) < np.array(lengths)[:, None])

    @classmethod
    def where(cls, real: NDArray[np.bool_]) -> "Layout":
        # A padding cell repeats the item before it, which is cheaper than filling in zeros.
        items = np.maximum(real.cumsum() - 1, 0)
        rows, width = real.shape
        return cls(rows, width, *map(torch.from_numpy, (real, items, np.flatnonzero(real))))

    def pad(self, packed: Tensor) -> Tensor:
        """[items, ...] to [rows, width, ...]."""
        if self.item_of_cell is not None:
            packed = packed.index_select(0, self.item_of_cell)
        return packed.unflatten(0, (self.rows, self.width))

    def pack(self, padded: Tensor) -> Tensor:
        """[rows, width, ...] to [items, ...]."""
        cells = padded.flatten(0, 1)
        return cells if self.cell_of_item is None else cells.index_select(0, self.cell_of_item)

    @property
    def key_mask(self) -> Tensor | None:
        """[rows, 1, 1, width], for attention to these rows."""
        return None if self.real is None else self.real[:, None, None]


@dataclass(frozen=True)
class Sentences:
    tokens: Tensor  # [items]
    positions: Tensor  # [items]
    layout: Layout

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]]) -> "Sentences":
        return cls._laid_out(_end_to_end(sentences), list(map(len, sentences)))

    @classmethod
    def _laid_out(cls, tokens: Tensor, lengths: Sequence[int]) -> "Sentences":
        layout = Layout.of(lengths)
        cells = torch.arange(len(tokens)) if layout.cell_of_item is None else layout.cell_of_item
        return cls(tokens, cells % max(layout.width, 1), layout)


@dataclass(frozen=True)
class Vectors:
    """Packed vectors, one row a source: region features, or the encoder's output."""

    values: Tensor  # [items, size]
    layout: Layout


@dataclass(frozen=True)
class Targets:
    """The sentences to be written, grouped by the source that they read."""

    inputs: Sentences  # Each starts with BOS.
    outputs: Tensor  # [items]; each sentence ends with EOS.
    by_source: Layout  # A row holds the tokens of all targets of one source.
    lengths: list[int]  # Of each sentence, on the host.
    sources: list[int]

    @classmethod
    def of(cls, groups: Sequence[Sequence[Sequence[int]]], bos: int, eos: int) -> "Targets":
        sentences = list(chain.from_iterable(groups))
        lengths = [len(ids) + 1 for ids in sentences]
        outputs = _end_to_end([*ids, eos] for ids in sentences)
        inputs = Sentences._laid_out(outputs.roll(1), lengths)
        inputs.tokens.masked_fill_(inputs.positions == 0, bos)
        return cls(
            inputs,
            outputs,
            Layout.of([sum(map(len, group)) + len(group) for group in groups]),
            lengths,
            [number for number, group in enumerate(groups) for _ in group],
        )
