"""What all searches share: their results, and the tokens that they may not write."""

from dataclasses import dataclass

import torch
from torch import Tensor

from paracap.trainer.text.tokenizer import BOS, EOS, PAD, UNK


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # Without BOS and EOS.
    log_probability: float  # Of the tokens and EOS, under the model.

    def score(self, length_penalty: float) -> float:
        return float(self.log_probability / (len(self.tokens) + 1) ** length_penalty)


@dataclass(frozen=True)
class Rules:
    """No sentence is empty or holds a special token, and each ends by `max_length`."""

    max_length: int
    allow_unknown: bool = False  # Reconstruction must be able to repeat it.

    @property
    def banned(self) -> tuple[int, ...]:
        return (PAD, BOS) if self.allow_unknown else (PAD, BOS, UNK)

    def apply(self, log_p: Tensor, length: int) -> Tensor:
        """In place, on [rows, words], after `length` tokens."""
        if length == self.max_length:
            ending = log_p[:, EOS].clone()
            log_p.fill_(-torch.inf)[:, EOS] = ending
        else:
            for token in self.banned if length else (*self.banned, EOS):
                log_p[:, token] = -torch.inf
        return log_p
