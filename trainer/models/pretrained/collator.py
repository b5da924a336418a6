"""Prompts and their answers, laid out in rows for a decoder-only model.

All answers to one prompt share its row, so the prompt is computed once:

    tokens     <picture> Caption it  :  A dog  :  A brown dog
    branches    0 0 0 0    0     0   1  1  1   2  2   2    2
    offsets     0 1 2 3    4     5   6  7  8   6  7   8    9

A token sees the prompt, which is branch 0, and the earlier tokens of its own branch. Each answer
starts with its own copy of the prompt's last token, so that every target has a place of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import PictureLayout, Regions
from paracap.trainer.models.pretrained.chat import ChatTokenizer
from paracap.trainer.models.pretrained.pixels import PictureProcessor
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.protocols import Groups

PADDING = -1  # The branch of the places that fill a row up.


@dataclass(frozen=True)
class Prompt:
    """One prompt without its last token. It stays on the host."""

    tokens: NDArray[np.int64]
    # [3, tokens]: time, row and column. They differ only within a picture that lies on a grid.
    positions: NDArray[np.int64]

    @property
    def next_position(self) -> int:
        return int(self.positions.max()) + 1


@dataclass(frozen=True)
class Prompts:
    prompts: list[Prompt]
    vectors: list[Tensor]  # Of each picture, [its tokens, feature size]. Sentences have none.
    pixels: dict[str, Tensor] | None = None  # The vision side's inputs, until it has made those.


@dataclass(frozen=True)
class Rows:
    owners: list[int]  # The number of each row's prompt.
    tokens: Tensor  # [rows, length]
    positions: Tensor  # [3, rows, length]
    branches: Tensor  # [rows, length]
    offsets: Tensor  # [rows, length]: a token's place, had its answer a row to itself.


@dataclass(frozen=True)
class Answers:
    rows: Rows
    labels: Tensor  # [items]: the token that follows each token of an answer's branch.
    lengths: list[int]


@dataclass(frozen=True)
class ChatCollator:
    tokenizer: ChatTokenizer
    settings: PretrainedSettings
    picture_id: int  # The token whose places the picture's vectors take.
    shares_rows: bool
    processor: PictureProcessor | None = None  # If the model runs its own vision side.

    @cached_property
    def _around_picture(self) -> tuple[list[int], list[int]]:
        return self.tokenizer.around_picture(self.settings.prompt)

    @cached_property
    def _around_sentence(self) -> tuple[list[int], list[int]]:
        return self.tokenizer.around_sentence(self.settings.paraphrase_prompt)

    def check_prompts(self) -> None:
        """Refuse a faulty prompt before any long work."""
        _ = self._around_picture, self._around_sentence

    def pictures(self, pictures: Sequence[Regions]) -> Prompts:
        whole = [one.picture for one in pictures if one.picture is not None]
        # An idle rank must run the vision side if the others do.
        if self.processor and len(whole) == len(pictures):
            pixels, layouts = self.processor(whole)
            return Prompts(list(map(self._picture_prompt, layouts)), [], pixels)
        if not pictures:
            return self.sentences([])
        vectors = [torch.from_numpy(picture.features.copy()) for picture in pictures]
        return Prompts([self._picture_prompt(picture.layout) for picture in pictures], vectors)

    def inputs_of(self, picture: Regions) -> int:
        if self.processor and picture.picture is not None:
            return self.processor.cost(picture.picture)
        return len(picture.features)

    def _picture_prompt(self, layout: PictureLayout | None) -> Prompt:
        if layout is None:
            raise UserError("A sample lacks the layout of its picture. Make the shards again.")
        before, after = self._around_picture
        prompt = _prompt([*before, *layout["tokens"], *after])
        if grid := layout["grid"]:
            first = int(np.argmax(prompt.tokens == self.picture_id))
            end = first + grid[0] * grid[1]
            prompt.positions[:, first:end] = first + np.indices((1, *grid)).reshape(3, -1)
            prompt.positions[:, end:] += first + max(grid) - end
        return prompt

    def sentences(self, token_ids: Sequence[Sequence[int]]) -> Prompts:
        before, after = self._around_sentence
        return Prompts([_prompt([*before, *ids, *after]) for ids in token_ids or [[]]], [])

    def targets(self, sources: Prompts, groups: Groups) -> Answers:
        start, end = self.tokenizer.start_id, self.tokenizer.end_id
        inputs = [[[start, *ids] for ids in group] for group in groups]
        rows = list(enumerate(inputs))
        if not self.shares_rows:
            rows = [(owner, [answer]) for owner, answers in rows for answer in answers]
        labels = [token for group in groups for ids in group for token in (*ids, end)]
        lengths = [len(answer) for answers in inputs for answer in answers]
        return Answers(self.rows(sources, rows), torch.tensor(labels), lengths)

    def rows(self, sources: Prompts, contents: Sequence[tuple[int, list[list[int]]]]) -> Rows:
        """Lay out a row for each entry of `contents`: a prompt's number, and its answers."""
        laid = [_row(sources.prompts[owner], answers) for owner, answers in contents]
        table = np.zeros((6, len(laid), max(row.shape[1] for row in laid)), np.int64)
        table[0], table[1] = self.tokenizer.end_id, PADDING
        for number, row in enumerate(laid):
            table[:, number, : row.shape[1]] = row
        fields = torch.from_numpy(table)
        return Rows([owner for owner, _ in contents], fields[0], fields[3:], fields[1], fields[2])


def _prompt(tokens: list[int]) -> Prompt:
    return Prompt(np.array(tokens, np.int64), np.tile(np.arange(len(tokens)), (3, 1)))


def _row(prompt: Prompt, answers: list[list[int]]) -> NDArray[np.int64]:
    """Return [6, length]: tokens, branches, offsets and the three positions."""
    length = len(prompt.tokens)
    parts = [np.vstack([prompt.tokens, [0] * length, range(length), prompt.positions])]
    for branch, answer in enumerate(answers, 1):
        steps = np.arange(len(answer))
        positions = [prompt.next_position + steps] * 3
        parts.append(np.vstack([answer, [branch] * len(answer), length + steps, *positions]))
    return np.hstack(parts)
