"""The two LSTM decoders of Wen et al.: Att2in and Up-Down."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn

from paracap.data_shards.common.matmul import linear
from paracap.trainer.models.kernels.dropout import Dropout
from paracap.trainer.models.kernels.softmax import Bans, Softmax
from paracap.trainer.models.shared.layers import Architecture
from paracap.trainer.models.shared.packing import Targets, Vectors, to_device

State = tuple[Tensor, ...]  # Each [rows, size].


@dataclass(frozen=True)
class _Source:
    """What the steps read of their sources, worked out once."""

    values: Tensor  # [sources, regions, width]
    keys: Tensor  # [sources, regions, attention size]
    padding: Tensor  # [sources, regions]: 0, or minus infinity
    summary: Tensor  # [sources, any size]

    def take(self, index: Tensor | slice) -> "_Source":
        return _Source(
            self.values[index], self.keys[index], self.padding[index], self.summary[index]
        )


def _weight(outputs: int, inputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs)))


class _Cell(nn.Module):
    """Owns its weights itself and calls no module: ranks take different numbers of steps, and
    under ZeRO 3 each call of a module is a collective."""

    states: int

    def __init__(self, shape: Architecture, gates: int) -> None:
        super().__init__()
        self.size = shape.lstm_size
        self.word_weight = _weight(gates * self.size, shape.width)
        self.word_bias = nn.Parameter(torch.zeros(gates * self.size))
        self.key_weight = _weight(shape.attention_size, shape.width)
        self.key_bias = nn.Parameter(torch.zeros(shape.attention_size))
        self.query_weight = _weight(shape.attention_size, self.size)
        self.score_weight = _weight(1, shape.attention_size)

    def summarise(self, mean: Tensor) -> Tensor:
        return mean[:, :0]

    def step(self, word: Tensor, state: State, source: _Source) -> tuple[State, Tensor]:
        """The next state, whose first part is the output, and the attention [rows, regions]."""
        raise NotImplementedError

    def read(self, memory: Vectors) -> _Source:
        layout, values = memory.layout, memory.layout.pad(memory.values)
        keys = layout.pad(linear(memory.values, self.key_weight, self.key_bias))
        real = values.new_ones(values.shape[:2]) if layout.real is None else layout.real.to(values)
        mean = (values * real[:, :, None]).sum(1) / real.sum(1, keepdim=True)
        return _Source(values, keys, real.log(), self.summarise(mean))

    def project(self, words: Tensor) -> Tensor:
        return linear(words, self.word_weight, self.word_bias)

    def first_state(self, like: Tensor, rows: int) -> State:
        return tuple(like.new_zeros(rows, self.size) for _ in range(self.states))

    def attend(self, hidden: Tensor, source: _Source) -> tuple[Tensor, Tensor]:
        """Additive attention. Every source has the same number of rows."""
        query = linear(hidden, self.query_weight).unflatten(0, (len(source.keys), -1))
        energy = (source.keys[:, None] + query[:, :, None]).tanh_()
        weights = (energy @ self.score_weight[0] + source.padding[:, None]).softmax(2)
        return (weights @ source.values).flatten(0, 1), weights.flatten(0, 1)

    def forward(
        self, words: Tensor, memory_values: Tensor, memory: Vectors, targets: Targets
    ) -> tuple[Tensor, Tensor]:
        """[items, width] to the outputs and the attention, also by item.

        `memory_values` comes by itself too, since ZeRO 3 frees the weights once the gradients of
        the tensors among the arguments are done.
        """
        order, sizes, sources = _by_time(targets.lengths, targets.sources)
        order, sources = to_device(order, words.device), to_device(sources, words.device)
        source = self.read(Vectors(memory_values, memory.layout)).take(sources)
        projected = self.project(words.index_select(0, order))
        state, outputs, attention = self.first_state(projected, sizes[0]), [], []
        for word in projected.split(sizes):
            if len(word) < len(state[0]):
                state = tuple(part[: len(word)] for part in state)
                source = source.take(slice(len(word)))
            state, weights = self.step(word, state, source)
            outputs.append(state[0])
            attention.append(weights.detach())
        back = order.argsort()
        return torch.cat(outputs).index_select(0, back), torch.cat(attention)[back]


def _by_time(lengths: Sequence[int], sources: Sequence[int]) -> tuple[Tensor, list[int], Tensor]:
    """The items step by step with the longest sentences first, how many each step has, and those
    sentences' sources. A step's sentences are then a prefix, and no padding is computed."""
    ordered, sentences = torch.tensor(lengths).sort(descending=True, stable=True)
    starts = torch.tensor([0, *accumulate(lengths)])[sentences]
    steps = torch.arange(max(lengths))[:, None]
    going = steps < ordered
    return (starts + steps)[going], going.sum(1).tolist(), torch.tensor(sources)[sentences]


class Att2inCell(_Cell):
    """The context enters only the cell's candidate, which is a maxout."""

    states = 2

    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape, gates=5)
        self.hidden_weight = _weight(5 * self.size, self.size)
        self.context_weight = _weight(2 * self.size, shape.width)

    def step(self, word: Tensor, state: State, source: _Source) -> tuple[State, Tensor]:
        hidden, cell = state
        context, weights = self.attend(hidden, source)
        sums = word + linear(hidden, self.hidden_weight)
        gates, candidates = sums.split([3 * self.size, 2 * self.size], 1)
        enter, keep, show = gates.sigmoid().chunk(3, 1)
        candidate = torch.maximum(*(candidates + linear(context, self.context_weight)).chunk(2, 1))
        cell = keep * cell + enter * candidate
        return (show * cell.tanh(), cell), weights


class UpDownCell(_Cell):
    """A first LSTM reads [second's state; mean region; word], and queries the attention. A second
    reads [context; first's state]."""

    states = 4

    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape, gates=4)
        self.mean_weight = _weight(4 * self.size, shape.width)
        self.first_weight = _weight(4 * self.size, 2 * self.size)
        self.second_weight = _weight(4 * self.size, shape.width + 2 * self.size)
        self.second_bias = nn.Parameter(torch.zeros(4 * self.size))

    def summarise(self, mean: Tensor) -> Tensor:
        return linear(mean, self.mean_weight)

    def step(self, word: Tensor, state: State, source: _Source) -> tuple[State, Tensor]:
        second, second_cell, first, first_cell = state
        given = word.unflatten(0, (len(source.keys), -1)) + source.summary[:, None]
        sums = given.flatten(0, 1) + linear(torch.cat([second, first], 1), self.first_weight)
        first, first_cell = _lstm(sums, first_cell)
        context, weights = self.attend(first, source)
        sums = linear(torch.cat([context, first, second], 1), self.second_weight, self.second_bias)
        return (*_lstm(sums, second_cell), first, first_cell), weights


def _lstm(sums: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    enter, keep, candidate, show = sums.chunk(4, 1)
    cell = keep.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


class RecurrentDecoder(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary_size, shape.width)
        self.cell = Att2inCell(shape) if shape.decoder == "att2in" else UpDownCell(shape)
        self.dropout = Dropout(shape.lstm_dropout)
        self.softmax = Softmax(shape.lstm_size, shape.vocabulary_size)

    def _unroll(self, memory: Vectors, targets: Targets) -> tuple[Tensor, Tensor]:
        words = self.dropout(self.embedding(targets.inputs.tokens))
        return self.cell(words, memory.values, memory, targets)

    def forward(
        self,
        memory: Vectors,
        targets: Targets,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None = None,
    ) -> Tensor:
        hidden = self.dropout(self._unroll(memory, targets)[0])
        return self.softmax(hidden, targets.outputs, token_weights, smoothing, bans)

    def attention(self, memory: Vectors, targets: Targets) -> Tensor:
        return self._unroll(memory, targets)[1][:, None]

    def start(self, memory: Vectors, steps: int) -> "RecurrentState":
        return RecurrentState(self, memory)


class RecurrentState:
    def __init__(self, decoder: RecurrentDecoder, memory: Vectors) -> None:
        self.sources, self.device = memory.layout.rows, memory.values.device
        self._decoder, self._source = decoder, decoder.cell.read(memory)
        self._state = decoder.cell.first_state(self._source.keys, self.sources)

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        word = self._decoder.cell.project(self._decoder.embedding(tokens))
        self._state, _ = self._decoder.cell.step(word, self._state, self._source)
        return self._decoder.softmax.log_probabilities(self._state[0])

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        self._state = tuple(part[rows] for part in self._state)
        if sources is not None:
            self.sources, self._source = len(sources), self._source.take(sources)
