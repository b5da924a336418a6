"""Dropout that is cheap on a CPU, where torch's own draws a double for every element."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def is_eager_on_cpu(x: Tensor) -> bool:
    """Say whether the kernels here beat torch's. The compiler does better with the usual ones."""
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


class _DroppedRelu(torch.autograd.Function):
    """Keeps only its output, which the next layer keeps anyway, and which is 0 wherever no
    gradient passes."""

    @staticmethod
    def forward(context: Any, x: Tensor, kept: Tensor, scale: float) -> Tensor:
        context.mark_dirty(x)
        context.save_for_backward(x.mul_(kept).mul_(scale).relu_())
        context.scale = scale
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        passed = torch.ops.aten.threshold_backward(gradient, *context.saved_tensors, 0)
        return passed.mul_(context.scale), None, None


class _Dropped(torch.autograd.Function):
    """Keeps a byte for each element, where a product with factors would keep four."""

    @staticmethod
    def forward(context: Any, x: Tensor, kept: Tensor, scale: float) -> Tensor:
        context.save_for_backward(kept)
        context.scale = scale
        return kept.to(x.dtype).mul_(scale).mul_(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (kept,) = context.saved_tensors
        return kept.to(gradient.dtype).mul_(context.scale).mul_(gradient), None, None


class Dropout(nn.Module):
    """On a CPU a random byte decides each element. That gives the rate in whole 256ths, and a few
    hits at random places drop the rest of it."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self._scale = rate, 1 / (1 - rate)
        self._lowest_kept_byte = int(rate * 256)
        # An element escapes a Poisson number of hits with probability exp(-hits an element).
        self._hits_an_element = math.log((1 - self._lowest_kept_byte / 256) / (1 - rate))

    @property
    def active(self) -> bool:
        return self.training and self.rate > 0

    def _kept(self, like: Tensor) -> Tensor:
        """Draw the mask, as bytes of 0 or 1."""
        # Seeded from torch's generator, but several times as fast.
        bits, size = np.random.SFC64(int(torch.randint(2**62, ()))), like.numel()
        draws = np.asarray(bits.random_raw((size + 7) // 8)).view(np.uint8)[:size]
        # numpy's comparison is vectorised, and torch's is not. Nor is its cast from bool.
        kept = (draws >= self._lowest_kept_byte).view(np.uint8)
        chance = np.random.Generator(bits)
        kept[chance.integers(size, size=chance.poisson(self._hits_an_element * size))] = 0
        return torch.from_numpy(kept).view(like.shape)

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            return x
        if is_eager_on_cpu(x):
            return _Dropped.apply(x, self._kept(x), self._scale)
        return nn.functional.dropout(x, self.rate)

    def after_relu(self, x: Tensor) -> Tensor:
        """Apply ReLU and then dropout to `x`, in place."""
        if self.active and is_eager_on_cpu(x):
            return _DroppedRelu.apply(x, self._kept(x), self._scale)
        return self(x.relu_())
