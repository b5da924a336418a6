"""The two LSTM decoders of Wen et al.: Att2in and Up-Down."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from paracap.data_shards.common.matmul import linear
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.kernels.dropout import Dropout
from paracap.trainer.models.kernels.softmax import Softmax
from paracap.trainer.models.protocols import Bans
from paracap.trainer.models.shared.base_decoder import Decoder
from paracap.trainer.models.shared.packing import Targets, Vectors
from paracap.trainer.models.shared.settings import ModelSettings

T = TypeVar("T")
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
    """An LSTM with attention. It owns its weights itself and calls no other module, because ranks
    unroll for different numbers of steps, and under ZeRO 3 each call of a module is a collective.
    """

    states: int

    def __init__(self, config: ModelSettings, gates: int) -> None:
        super().__init__()
        self.size = config.lstm_size
        self.word_weight = _weight(gates * self.size, config.width)
        self.word_bias = nn.Parameter(torch.zeros(gates * self.size))
        self.key_weight = _weight(config.attention_size, config.width)
        self.key_bias = nn.Parameter(torch.zeros(config.attention_size))
        self.query_weight = _weight(config.attention_size, self.size)
        self.score_weight = _weight(1, config.attention_size)

    def summarise(self, mean: Tensor) -> Tensor:
        return mean[:, :0]

    def step(self, word: Tensor, state: State, source: _Source) -> tuple[State, Tensor]:
        """Return the next state, which begins with the output, and the attention."""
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

    def forward(self, method: Callable[..., T], *inputs: Any) -> T:
        """Call one of this cell's methods. ZeRO 3 gathers the weights only for `forward`."""
        return method(*inputs)

    def advance(self, words: Tensor, state: State, source: _Source) -> State:
        """Take one step of a decoding, from the last words' embeddings, [rows, width]."""
        return self.step(self.project(words), state, source)[0]

    def unroll(
        self, words: Tensor, memory_values: Tensor, memory: Vectors, targets: Targets
    ) -> tuple[Tensor, Tensor]:
        """Run over all words, [items, width], and return each item's output and attention.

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
    """Order the items by step, with the longest sentences first, so that no padding is computed.

    Returns that order, the number of items in each step, and the sorted sentences' sources.
    """
    ordered, sentences = torch.tensor(lengths).sort(descending=True, stable=True)
    starts = torch.tensor([0, *accumulate(lengths)])[sentences]
    steps = torch.arange(max(lengths))[:, None]
    going = steps < ordered
    return (starts + steps)[going], going.sum(1).tolist(), torch.tensor(sources)[sentences]


class Att2inCell(_Cell):
    """The context enters only the cell's candidate, which is a maxout."""

    states = 2

    def __init__(self, config: ModelSettings) -> None:
        super().__init__(config, gates=5)
        self.hidden_weight = _weight(5 * self.size, self.size)
        self.context_weight = _weight(2 * self.size, config.width)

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

    def __init__(self, config: ModelSettings) -> None:
        super().__init__(config, gates=4)
        self.mean_weight = _weight(4 * self.size, config.width)
        self.first_weight = _weight(4 * self.size, 2 * self.size)
        self.second_weight = _weight(4 * self.size, config.width + 2 * self.size)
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


class RecurrentDecoder(Decoder):
    cell_class: ClassVar[type["Att2inCell | UpDownCell"]]

    def __init__(self, config: ModelSettings, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, config.width)
        self.cell: _Cell = self.cell_class(config)
        self.dropout = Dropout(config.lstm_dropout)
        self.softmax = Softmax(config.lstm_size, vocabulary_size)

    def _unroll(self, memory: Vectors, targets: Targets) -> tuple[Tensor, Tensor]:
        words = self.dropout(self.embedding(targets.inputs.tokens))
        return self.cell(self.cell.unroll, words, memory.values, memory, targets)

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

    def recomputed_blocks(self) -> list[nn.Module]:
        return [self.cell]

    def compiled_methods(self) -> list[tuple[nn.Module, str]]:
        # The loop over time stays in Python, since each length of it would be a graph of its own.
        return [(self.cell, "step")]


class Att2inDecoder(RecurrentDecoder):
    cell_class = Att2inCell


class UpDownDecoder(RecurrentDecoder):
    cell_class = UpDownCell


class RecurrentState:
    def __init__(self, decoder: RecurrentDecoder, memory: Vectors) -> None:
        self.sources, self.device = memory.layout.rows, memory.values.device
        self._decoder, self._source = decoder, decoder.cell(decoder.cell.read, memory)
        self._state = decoder.cell.first_state(self._source.keys, self.sources)

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        cell, words = self._decoder.cell, self._decoder.embedding(tokens)
        self._state = cell(cell.advance, words, self._state, self._source)
        return self._decoder.softmax(self._state[0])

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        self._state = tuple(part[rows] for part in self._state)
        if sources is not None:
            self.sources, self._source = len(sources), self._source.take(sources)
