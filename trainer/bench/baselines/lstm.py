"""Att2in and Up-Down the plain way: padded, on nn.Linear and nn.LSTMCell. They read images only."""

import torch
from torch import Tensor, nn

from paracap.trainer.bench.baselines.transformer import PlainModel, State
from paracap.trainer.models.shared.joint import JointSpec


class PlainLstm(PlainModel):
    def __init__(self, spec: JointSpec) -> None:
        width, size = spec.config.width, spec.config.lstm_size
        super().__init__(spec, 0, size)
        self.size, self.is_updown = size, spec.config.decoder == "updown"
        self.key = nn.Linear(width, spec.config.attention_size)
        self.query = nn.Linear(size, spec.config.attention_size)
        self.score = nn.Linear(spec.config.attention_size, 1)
        self.lstm_dropout = nn.Dropout(spec.config.lstm_dropout)
        if self.is_updown:
            self.first = nn.LSTMCell(size + 2 * width, size)
            self.second = nn.LSTMCell(width + size, size)
        else:
            self.sums = nn.Linear(width + size, 5 * size)
            self.context = nn.Linear(width, 2 * size)

    def decode(self, memory: Tensor, padding: Tensor | None, inputs: Tensor) -> Tensor:
        state, outputs = self.start(memory), []
        for length in range(1, inputs.shape[1] + 1):
            hidden, state = self.advance(state, inputs[:, :length])
            outputs.append(hidden)
        return torch.stack(outputs, 1)

    def start(self, memory: Tensor) -> State:
        zeros = memory.new_zeros(len(memory), self.size)
        return memory, self.key(memory), *[zeros] * (4 if self.is_updown else 2)

    def advance(self, state: State, written: Tensor) -> tuple[Tensor, State]:
        memory, keys, hidden, cell, *first = state
        word = self.lstm_dropout(self.target_words(written[:, -1]))

        def attend(query: Tensor) -> Tensor:
            weights = self.score((keys + self.query(query)[:, None]).tanh()).softmax(1)
            return (weights.transpose(1, 2) @ memory)[:, 0]

        if self.is_updown:
            first = self.first(torch.cat([hidden, memory.mean(1), word], 1), tuple(first))
            hidden, cell = self.second(torch.cat([attend(first[0]), first[0]], 1), (hidden, cell))
        else:
            gates, candidates = self.sums(torch.cat([word, hidden], 1)).split(3 * self.size, 1)
            enter, keep, show = gates.sigmoid().chunk(3, 1)
            candidate = torch.maximum(*(candidates + self.context(attend(hidden))).chunk(2, 1))
            cell = keep * cell + enter * candidate
            hidden = show * cell.tanh()
        return self.lstm_dropout(hidden), (memory, keys, hidden, cell, *first)
