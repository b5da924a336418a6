"""What a search needs of a decoder, and the rules that all searches share."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from data_shards.tokenizers.base import BOS, EOS, PAD, UNK


class DecodingState(Protocol):
    """Rows are grouped by source, and every source has the same number of them."""

    sources: int
    device: torch.device

    def step(self, tokens: Tensor) -> Tensor:
        """The last tokens, [rows], to the next one's log-probabilities, [rows, words]."""

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        """Go on from these rows, which may repeat. `sources` names those left, if any are gone."""


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # Without BOS and EOS.
    log_probability: float  # Of the tokens and EOS, under the model.

    def score(self, length_penalty: float) -> float:
        return float(self.log_probability / (len(self.tokens) + 1) ** length_penalty)


def ban_tokens(log_p: Tensor, length: int, max_length: int) -> Tensor:
    """In place. No sentence is empty or holds a special token, and each ends by `max_length`."""
    if length == max_length:
        ending = log_p[:, EOS].clone()
        log_p.fill_(-torch.inf)[:, EOS] = ending
    else:
        for token in (PAD, BOS, UNK) if length else (PAD, BOS, UNK, EOS):
            log_p[:, token] = -torch.inf
    return log_p
