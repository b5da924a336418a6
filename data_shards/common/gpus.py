"""Finding a GPU that is there but that torch cannot use, so that nothing takes the CPU unasked."""

import multiprocessing
import os
import shlex
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch

from paracap.data_shards.common.errors import UserError

DEVICE_FILES = Path("/dev")
_FOR_OLD_MACHINES = "cu126"  # It runs on drivers from 525, and on GPUs from Maxwell on.


def _has_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if torch.cuda.device_count():  # This asks the driver, and works with any version of it.
        return True
    if "SLURM_JOB_ID" in os.environ:  # The node's other GPUs are not this job's.
        return int(os.environ.get("SLURM_GPUS_ON_NODE") or 0) > 0
    for path in DEVICE_FILES.glob("nvidia[0-9]*"):
        with suppress(OSError):  # A container may see GPUs that it may not open.
            os.close(os.open(path, os.O_RDONLY))
            return True
    return False


def _install(build: str) -> str:
    python = shlex.quote(sys.executable)
    return (
        f"Install a build of torch that fits: {python} -m pip install uv && {python} -m uv pip "
        f"install --reinstall --torch-backend={build} torch torchvision"
    )


def gpu_fault(number: int | None = None) -> str | None:
    """Say why torch cannot use this machine's GPU, and how to mend that. None means no fault."""
    if not _has_gpu():
        return None
    if not torch.version.cuda and not torch.version.hip:
        return f"torch {torch.__version__} is built for CPUs alone. {_install('auto')}"
    try:
        with warnings.catch_warnings(action="ignore"):
            square = torch.ones(2, 2, device="cuda" if number is None else f"cuda:{number}")
            (square @ square).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = f'torch for CUDA {torch.version.cuda} says "{str(error).splitlines()[0][:200]}".'
        if "driver on your system is too old" in cause:
            return f"{cause} {_install(_FOR_OLD_MACHINES)}"
        if "no kernel image" in cause or "ARCH_MISMATCH" in cause:
            is_old = torch.cuda.get_device_capability(number) < (7, 5)
            return f"{cause} {_install(_FOR_OLD_MACHINES if is_old else 'auto')}"
        return f"{cause} Check `nvidia-smi`, and CUDA_VISIBLE_DEVICES if it is set."
    return None


def unusable(fault: str, place: str = "This machine") -> str:
    return f"{place} has a GPU that cannot be used: {fault}\nOr take the CPU, with --device cpu."


def require_usable_gpu() -> None:
    """With several GPUs, workers will take them, so this process must not hold on to one."""
    if torch.cuda.device_count() > 1:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            fault = pool.submit(gpu_fault).result()
    else:
        fault = gpu_fault()
    if fault:
        raise UserError(unusable(fault))
