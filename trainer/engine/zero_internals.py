"""Every change that Paracap makes to DeepSpeed's internals. pyproject.toml pins its version.

A patch belongs here only if it corrects a wrong result, or spares work in every step.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler


def disable_shared_memory_op() -> None:
    """Leave CPU collectives to gloo. DeepSpeed's own op needs a compiler and 90 s to build."""
    # Reading the table would probe every op with a compiler. Its only reader takes gaps for False.
    deepspeed.ops.__compatible_ops__ = {}


def mend_loss_scaling(optimizer: Any, fp16: Mapping[str, Any]) -> None:
    """Replace torch's loss scaler with ZeRO's own under fp16 autocast.

    ZeRO clips gradients that torch's scaler has not yet unscaled, and never tells that scaler of an
    overflow. Its own scaler, made for fp16 weights, has neither fault.
    """
    if not getattr(optimizer, "torch_autocast_gradscaler", None):
        return
    fixed = fp16.get("loss_scale")
    optimizer.torch_autocast_gradscaler = None
    optimizer.dynamic_loss_scale = True
    optimizer.loss_scaler = DynamicLossScaler(
        init_scale=fixed or 2 ** fp16.get("initial_scale_power", 16),
        scale_window=2**62 if fixed else fp16.get("loss_scale_window", 1000),
        min_scale=fixed or fp16.get("min_loss_scale", 1),
        delayed_shift=fp16.get("hysteresis", 1),
        consecutive_hysteresis=False,
        raise_error_at_min_scale=False,
    )


def check_gradients(optimizer: Any) -> None:
    """Have ZeRO 1 and 2 skip a gradient that is not finite even if they compute no norm.

    In fp32 they find such a gradient only by its norm, and no config key turns this check on.
    """
    if not getattr(optimizer, "compute_grad_norm", True):
        optimizer.check_grad_overflow = True


def fuse_gradient_norm(optimizer: Any) -> None:
    """Have ZeRO take all norms in one call. It would copy each gradient to fp64."""
    if (combine := getattr(optimizer, "get_grad_norm_direct", None)) is None:
        return

    def norm(gradients: Sequence[torch.Tensor], weights: Sequence[Any], **groups: Any) -> Any:
        norms = torch._foreach_norm(list(gradients), 2, dtype=torch.float32) if gradients else []
        return combine([torch.stack([*norms])] if norms else [], weights[:1], **groups)

    optimizer.get_grad_norm_direct = norm


def fuse_clipping(engine: Any) -> None:
    """Without ZeRO, clip as torch does. DeepSpeed launches two kernels for every gradient."""
    weights, limit = list(engine.module.parameters()), engine.gradient_clipping()
    engine.clip_fp32_gradients = partial(torch.nn.utils.clip_grad_norm_, weights, limit)
