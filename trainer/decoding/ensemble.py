"""Several decoders as one: the mean of their probabilities."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from paracap.trainer.models.protocols import DecodingState


class EnsembleState:
    def __init__(self, members: Sequence[DecodingState]) -> None:
        self._members = members
        self.sources, self.device = members[0].sources, members[0].device

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        log_p = torch.stack([member.step(tokens, ended) for member in self._members])
        return log_p.logsumexp(0) - math.log(len(self._members))

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        for member in self._members:
            member.select(rows, sources)
        self.sources = self._members[0].sources
