"""Every change that we make to DeepSpeed's internals. pyproject.toml pins its version for them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler
from deepspeed.runtime.zero import stage_1_and_2

from paracap.trainer.engine.fragments import MOMENTS, state_of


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
        if masters[0].device.type == "cpu":
            _update_in_pieces(optimizer)


def _update_in_pieces(optimizer: Any) -> None:
    """ZeRO would join all gradients in a copy. They stay apart, and it gets one that is hollow."""
    inner, unscale = optimizer.optimizer, optimizer.unscale_and_clip_grads
    gradients: list[torch.Tensor] = []

    def flatten(pieces: list[torch.Tensor]) -> torch.Tensor:
        gradients[:] = (piece.reshape(-1) for piece in pieces)
        return pieces[0].new_zeros(()).expand(sum(map(len, gradients)))

    def update(number: int) -> None:
        groups, sizes = inner.param_groups, list(map(len, gradients))
        (master,) = groups[number]["params"]
        state, runs = state_of(inner, master), list(master.detach().split(sizes))
        moments = zip(*(state[key].split(sizes) for key in MOMENTS), strict=True)
        for run, gradient, own in zip(runs, gradients, moments, strict=True):
            run.grad = gradient
            inner.state[run] = dict(zip(MOMENTS, own, strict=True), step=state["step"].clone())
        inner.param_groups = [groups[number] | {"params": runs}]
        inner.step()
        inner.param_groups = groups
        for run in runs:
            state["step"] = inner.state.pop(run)["step"]
        gradients.clear()

    optimizer.flatten, optimizer._optimizer_step = flatten, update
    optimizer.unscale_and_clip_grads = lambda hollow, norm: unscale([gradients], norm)


def shorten_gloo_transfers(optimizer: Any, ranks: int) -> None:
    """On CPUs the cores that compute also move ZeRO 1 and 2's bytes. No result changes."""
    if dist.get_backend() != "gloo" or not hasattr(optimizer, "allreduce_and_scatter"):
        return
    stage_1_and_2.all_gather_dp_groups = _broadcast_partitions
    if ranks == 2:  # With more, one owner's link would be slower than the ring.
        optimizer.allreduce_and_scatter = partial(
            _send_to_owners, optimizer, optimizer.allreduce_and_scatter
        )


def _broadcast_partitions(partitioned_param_groups: Any, **others: Any) -> None:
    """gloo's all-gather would copy everything into a buffer, and out again."""
    for partitions in partitioned_param_groups if dist.get_world_size() > 1 else ():
        sent: list[Any] = [
            dist.broadcast(part, rank, async_op=True) for rank, part in enumerate(partitions)
        ]
        for transfer in sent:
            transfer.wait()


def _send_to_owners(
    optimizer: Any, usual: Any, bucket: Any, dtype: torch.dtype, **options: Any
) -> None:
    """ZeRO all-reduces each gradient, though only its owner needs the sum."""
    if options.get("divide", True) or any(piece[1].dtype != dtype for piece in bucket):
        usual(bucket, dtype, **options)
        return
    rank, other = dist.get_rank(), 1 - dist.get_rank()
    ours = [(part, output) for owners, part, output in bucket if rank in owners]
    arriving = [torch.empty_like(part) for part, _ in ours]
    transfers: list[Any] = [dist.irecv(part, other) for part in arriving]
    transfers += [dist.isend(part, other) for owners, part, _ in bucket if other in owners]
    for transfer in transfers:
        transfer.wait()
    for (part, output), theirs in zip(ours, arriving, strict=True):
        optimizer._add_to_grad_partition_buffer(output, part.add_(theirs))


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
