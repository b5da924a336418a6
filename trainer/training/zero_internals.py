"""Every change that we make to DeepSpeed's internals. pyproject.toml pins its version for them."""

from collections.abc import Mapping
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler


def disable_shared_memory_op() -> None:
    """It takes a compiler and 90 s to build, and leaves its memory behind; gloo does its job."""
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def mend_loss_scaling(optimizer: Any, fp16: Mapping[str, Any]) -> None:
    """With fp16 autocast, ZeRO clips gradients that torch's scaler has not yet unscaled, and never
    tells that scaler of an overflow. ZeRO's own scaler, made for fp16 weights, has neither fault.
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


def skip_needless_copies(optimizer: Any, ranks: int) -> None:
    """ZeRO 1 and 2 with fp32 weights copy each weight and gradient to no purpose."""
    masters = getattr(optimizer, "single_partition_of_fp32_groups", None)
    if masters is None or optimizer.cpu_offload or optimizer.dtype != masters[0].dtype:
        return
    # The master weights can be the weights themselves.
    for master, partitions, rank in zip(
        masters,
        optimizer.parallel_partitioned_bit16_groups,
        map(deepspeed.comm.get_rank, optimizer.real_dp_process_group),
        strict=True,
    ):
        master.data = partitions[rank].data
    optimizer._link_all_hp_params()
    if ranks == 1:  # One rank's mean gradient is its own.
        optimizer.contiguous_gradients = False
        optimizer.buffered_reduce_fallback = lambda *arguments, **options: None


def check_gradients(optimizer: Any) -> None:
    """ZeRO 1 and 2 skip a gradient that is not finite only if they compute its norm."""
    if getattr(optimizer, "compute_grad_norm", True) or optimizer.check_grad_overflow:
        return

    def any_fault() -> torch.Tensor:
        groups = optimizer.averaged_gradients.values()
        sums = [gradient.sum() for group in groups for gradient in group if gradient is not None]
        return ~torch.stack(sums).sum().isfinite().view(1)

    optimizer.check_grad_overflow = True
    optimizer.has_overflow_partitioned_grads_serial = any_fault
