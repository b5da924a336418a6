"""Activation checkpointing: a block keeps only its input, and runs again in the backward pass."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def recompute(blocks: Iterable[nn.Module]) -> None:
    for block in blocks:
        block.forward = partial(_recomputed, block, block.forward)


def _recomputed(block: nn.Module, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **options)
    training = block.training

    def as_at_first(*arguments: Any) -> Any:
        # Self-critical training has switched dropout on again before the backward pass.
        now = block.training
        block.train(training)
        try:
            output = forward(*arguments, **options)
        finally:
            block.train(now)
        # This product makes the second run come before any layer's backward pass. Within one,
        # ZeRO 3 would free that layer's weights too soon.
        return output * output.new_ones(()) if isinstance(output, torch.Tensor) else output

    # ZeRO 3 needs every module that starts to end, and empties the weights that torch would check.
    return checkpoint(
        as_at_first, *inputs, use_reentrant=False, early_stop=False, determinism_check="none"
    )
