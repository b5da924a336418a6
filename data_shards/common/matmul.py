"""Multiply fp32 matrices with the faster of torch's two CPU libraries.

torch gives them to MKL, which leaves AMD's AVX-512 unused. oneDNN uses it: twice as fast on Zen 5,
and about as fast on Zen 4.
"""

from typing import Any

import torch
from torch import Tensor, nn

# Below these, oneDNN's overhead is more than it saves.
_LEAST_ROWS, _LEAST_MULTIPLICATIONS = 8, 1 << 21


def cpu_abilities() -> dict[str, Any]:
    """An older torch, such as detectron2's, cannot tell them."""
    return dict(getattr(torch.cpu, "get_capabilities", dict)())


def _onednn_is_faster() -> bool:
    abilities = cpu_abilities()
    is_amd = abilities.get("sse4a") and abilities.get("avx512_f")  # Only AMD has SSE4a.
    return bool(is_amd and torch.backends.mkldnn.is_available())


ONEDNN_IS_FASTER = _onednn_is_faster()


def suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        ONEDNN_IS_FASTER
        and not torch.compiler.is_compiling()
        and x.device.type == "cpu"
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and x.numel() >= _LEAST_ROWS * x.shape[-1]
        and x.numel() * len(weight) >= _LEAST_MULTIPLICATIONS
    )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # oneDNN is slow on a weight with gaps, and misreads such a bias.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = context.saved_tensors, context.needs_input_grad
        by_row = gradient.flatten(0, -2)
        return (
            _product(gradient, weight.T) if wanted[0] else None,
            _product(by_row.T, x.flatten(0, -2).T) if wanted[1] else None,
            by_row.sum(0) if wanted[2] else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `torch.nn.functional.linear`, with oneDNN where that is faster."""
    if torch.compiler.is_compiling():
        # A ZeRO 3 run leaves its own function in place, which torch 2.11 cannot trace.
        return torch._C._nn.linear(x, weight, bias)
    if not suits_onednn(x, weight):
        return nn.functional.linear(x, weight, bias)
    return _Linear.apply(x, weight, bias) if torch.is_grad_enabled() else _product(x, weight, bias)


class _LinearLayer(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def freeze(network: nn.Module, device: torch.device) -> None:
    """Make another library's network ready to extract features."""
    use_fastest_matmul(network.eval().requires_grad_(False).to(device))


def use_fastest_matmul(network: nn.Module) -> None:
    """Send the linear layers of another library's network through `linear`."""
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = _LinearLayer
