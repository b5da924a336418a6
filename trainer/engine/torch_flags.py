"""torch's global switches, each set for a block and then put back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def repeatable_kernels(wanted: bool) -> Iterator[None]:
    earlier = torch.are_deterministic_algorithms_enabled()
    if wanted:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        if wanted:
            torch.use_deterministic_algorithms(earlier)


@contextmanager
def tensor_cores(device: torch.device) -> Iterator[None]:
    """On a GPU, products in fp32 use TF32. Attention is not left to cuDNN, which makes a plan
    for every new length."""
    if device.type != "cuda":
        yield
        return
    cuda = torch.backends.cuda
    earlier = torch.get_float32_matmul_precision(), cuda.cudnn_sdp_enabled()
    torch.set_float32_matmul_precision("high")  # The compiler refuses the newer switch.
    cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(earlier[0])
        cuda.enable_cudnn_sdp(earlier[1])
