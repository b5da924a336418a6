"""What all searches share: their results, and the tokens that they may not write."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from paracap.trainer.decoding.controls import Controls
from paracap.trainer.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # Without the start and end marks.
    log_probability: float  # Of the tokens and the end mark, under the model.


@dataclass(frozen=True)
class Rules:
    """No sentence is empty or holds a special token, and each ends by `max_length`."""

    max_length: int
    start_id: int
    end_id: int
    banned: tuple[int, ...]
    controls: Controls | None = None

    @classmethod
    def of(cls, tokenizer: Tokenizer, max_length: int, allow_unknown: bool = False) -> "Rules":
        """`allow_unknown` is for reconstruction, which must be able to repeat that token."""
        allowed = tokenizer.unknown_id if allow_unknown else None
        banned = tuple(token for token in tokenizer.banned_ids if token != allowed)
        return cls(max_length, tokenizer.start_id, tokenizer.end_id, banned)

    def apply(self, log_p: Tensor, length: int) -> Tensor:
        """Rule tokens out in `log_p`, [rows, words], in place. `length` tokens are written."""
        prefix = self.controls.prefix if self.controls else []
        if length == self.max_length or length < len(prefix):
            forced = prefix[length] if length < len(prefix) else self.end_id
            kept = log_p[:, forced].clone()
            log_p.fill_(-torch.inf)[:, forced] = kept
        else:
            for first, end in self._banned_runs:
                log_p[:, first:end] = -torch.inf
            if not length:
                log_p[:, self.end_id] = -torch.inf
        return log_p

    @cached_property
    def _banned_runs(self) -> list[tuple[int, int]]:
        """The banned tokens as ranges. A pretrained model has hundreds, in a few runs."""
        banned = set(self.banned)
        firsts = sorted(token for token in banned if token - 1 not in banned)
        ends = sorted(token + 1 for token in banned if token + 1 not in banned)
        return list(zip(firsts, ends, strict=True))
