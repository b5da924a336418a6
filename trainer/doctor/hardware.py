"""Checking the device of a rank, and the precision that it will train in."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import psutil
import torch

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.gpus import gpu_fault, unusable
from paracap.trainer.doctor.findings import Finding, first_line
from paracap.trainer.engine.config import load_settings
from paracap.trainer.engine.precision import fast_types

DRIVERS_GPUS = Path("/proc/driver/nvidia/gpus")
# For each precision, its type and the error that a product may have, relative to its norm.
TYPES = {
    "fp32": (torch.float32, 1e-3),  # A GPU may round the factors to TF32.
    "bf16": (torch.bfloat16, 2e-2),
    "fp16": (torch.float16, 3e-3),
}


def identify(device: torch.device) -> str | None:
    """Return a GPU's UUID, since its number differs between processes. A CPU has none."""
    return str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None


def check_device(device: torch.device, gpus_of_ranks: Sequence[str | None]) -> Finding:
    if shared := [n for gpu, n in Counter(gpus_of_ranks).items() if gpu and n > 1]:
        raise UserError(
            f"{max(shared)} ranks share one GPU. Start as many tasks on a node as it has GPUs."
        )
    if device.type == "cuda":
        _check_matmul(device, "fp32")
        free, total = torch.cuda.mem_get_info(device)
        name = f"{torch.cuda.get_device_name(device)} with {total / 2**30:.0f} GiB"
        if free < total / 2:
            return Finding("warning", f"{name} is over half full. See who uses it: nvidia-smi")
        return Finding("ok", name)
    fault = gpu_fault()
    if given := int(os.environ.get("SLURM_GPUS_ON_NODE") or 0):
        cause = fault or "Check CUDA_VISIBLE_DEVICES."
        raise UserError(f"SLURM gave this node {given} GPU(s), but torch can use none: {cause}")
    if fault:
        raise UserError(unusable(fault))
    if any(gpus_of_ranks):
        raise UserError("Other ranks have a GPU and this one has none. Ask for --gpus-per-task=1.")
    _check_matmul(device, "fp32")
    if any(DRIVERS_GPUS.glob("*")):
        fix = "Check `nvidia-smi`, and CUDA_VISIBLE_DEVICES if it is set."
        if "SLURM_JOB_ID" in os.environ:
            fix = "Set SBATCH_GPUS_PER_TASK in slurm/site.sh."
        return Finding("warning", f"This machine has GPUs, but torch uses none. {fix}")
    threads, cores = torch.get_num_threads(), len(os.sched_getaffinity(0))
    if threads > cores:
        return Finding(
            "warning",
            f"A rank runs {threads} threads on {cores} core(s), which is slow. "
            "Unset OMP_NUM_THREADS, or ask for more --cpus-per-task.",
        )
    memory = psutil.virtual_memory().total / 2**30
    return Finding("ok", f"no GPU; {threads} CPU thread(s) a rank, {memory:.0f} GiB of memory")


def check_precision(device: torch.device, config: str) -> Finding:
    settings = load_settings(config, device)
    precision = settings.precision
    _check_matmul(device, precision.name)
    fast, why = fast_types(device)
    if precision.name not in ("fp32", *fast):
        raise UserError(
            f"{settings.source} asks for {precision.name}, which is slower than fp32 here ({why}). "
            'Set bf16.enabled and fp16.enabled to "auto", and leave torch_autocast out.'
        )
    return Finding("ok", str(precision))


def _check_matmul(device: torch.device, precision: str) -> None:
    dtype, allowed = TYPES[precision]
    factor = torch.randn(128, 128, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    fix = "Install the build of torch that fits this device, or --exclude the node and report it."
    try:
        there = factor.to(device, dtype)
        product = (there @ there).cpu().double()
    except RuntimeError as error:
        raise UserError(
            f"{device} cannot multiply in {precision} ({first_line(error)}). {fix}"
        ) from None
    right = factor @ factor
    if not (product - right).norm() <= allowed * right.norm():
        raise UserError(f"{device} multiplies wrongly in {precision}. {fix}")
