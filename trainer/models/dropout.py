"""Dropout that is cheap on a CPU, where torch's own draws a double for every element."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Module):
    """On a CPU the rate is rounded to a multiple of 1/65,536."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._dropped_levels = min(round(rate * _LEVELS), _LEVELS - 1)

    @property
    def active(self) -> bool:
        return self.training and self._dropped_levels > 0

    def _factors(self, like: Tensor) -> Tensor:
        # Seeded from torch's generator, but four times as fast.
        words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((like.numel() + 3) // 4)
        draws = torch.from_numpy(np.asarray(words).view(np.int16)[: like.numel()]).view(like.shape)
        # Clamping is vectorised; a comparison and a cast from bool are not.
        last_dropped = self._dropped_levels - _LEVELS // 2 - 1
        kept = draws.clamp_(last_dropped, last_dropped + 1).sub_(last_dropped)
        return kept.to(like.dtype).mul_(_LEVELS / (_LEVELS - self._dropped_levels))

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            return x
        if x.device.type == "cpu":
            return x * self._factors(x)
        return nn.functional.dropout(x, self.rate)
