"""Frozen matrices that are held in 16 bits, and widened only for the moment of their use.

Most models are published in bf16, so this halves their memory and changes no result.
"""

from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from paracap.data_shards.common.matmul import linear


class _WidenedProduct(torch.autograd.Function):
    """Autograd by itself would keep the wide copy of every matrix until the backward pass."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        return linear(x, weight.to(x.dtype))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return linear(gradient, context.weight.to(gradient.dtype).T), None


class _NarrowLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.dtype == self.weight.dtype or torch.is_autocast_enabled(input.device.type):
            return super().forward(input)
        output = _WidenedProduct.apply(input, self.weight)
        return output if self.bias is None else output + self.bias


def frozen_matrices(network: Any) -> list[Any]:
    """Return the modules whose `weight` may be narrow: plain linear layers and the embeddings."""
    words = network.get_input_embeddings()
    plain = [
        module
        for module in network.modules()
        if type(module) is nn.Linear or (module is words and type(module) is nn.Embedding)
    ]
    # Gemma scales its embeddings in their own type, so the output layer tied to them stays wide.
    owners = Counter(id(weight) for _, weight in network.named_parameters(remove_duplicate=False))
    owners.subtract(id(module.weight) for module in plain)
    return [one for one in plain if not one.weight.requires_grad and not owners[id(one.weight)]]


def allow_narrow_weights(modules: list[Any], wide: Tensor) -> None:
    """Let these modules compute in the type of the weight `wide`, whatever their own is."""
    for module in modules:
        if isinstance(module, nn.Linear):
            module.__class__ = _NarrowLinear
        else:
            module.register_forward_hook(lambda _, __, output: output.to(wide.dtype))
