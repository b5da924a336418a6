"""What tasks, searches and pictures need of a decoder."""

from typing import Protocol

import torch
from torch import Tensor

from paracap.trainer.models.kernels.softmax import Bans
from paracap.trainer.models.shared.packing import Targets, Vectors


class DecodingState(Protocol):
    """Rows are grouped by source, and every source has the same number of them: at first, one."""

    sources: int
    device: torch.device

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        """The last tokens, [rows], to the next one's log-probabilities, [rows, words].

        Rows where `ended` is True may get any values, now and later. Some row must go on.
        """

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        """Go on from these rows, each within its own source. They may repeat. `sources` names
        those left, if any are gone."""


class Decoder(Protocol):
    training: bool

    def __call__(
        self,
        memory: Vectors,
        targets: Targets,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None = None,
    ) -> Tensor:
        """The weighted sum of the target tokens' cross-entropies. `token_weights` is [items]."""

    def attention(self, memory: Vectors, targets: Targets) -> Tensor:
        """[items, heads, regions]: where the decoder looks as it writes each target token."""

    def start(self, memory: Vectors, steps: int) -> DecodingState:
        """For a decoding of at most `steps` steps."""

    def train(self, mode: bool = True) -> object: ...
