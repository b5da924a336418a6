"""Starting ranks again and again, without paying for the imports each time."""

import logging
import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch

from paracap.data_shards.common.allocator import keep_freed_memory
from paracap.trainer.distributed.launch import local_ranks
from paracap.trainer.distributed.rendezvous import join_process_group


def has_gpus_for(ranks: int) -> bool:
    return torch.cuda.device_count() >= ranks


def running_ranks(
    ranks: int, log: Path, work: Callable[..., object], *arguments: Any
) -> AbstractContextManager[list[BaseProcess]]:
    """Start ranks of one thread that call `work(group, *arguments)`. Leaving the block kills them.

    With one GPU they run on the CPU, even one alone, so that it can be compared with two.
    """
    multiprocessing.set_forkserver_preload(["paracap.trainer.bench.preload"])
    method = "spawn" if torch.cuda.is_available() else "forkserver"  # CUDA does not survive a fork.
    variables = {"OMP_NUM_THREADS": "1"}
    if not has_gpus_for(max(ranks, 2)):
        variables |= {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
    return local_ranks(ranks, partial(_work_as_rank, log, work, arguments), variables, method)


def _work_as_rank(log: Path, work: Callable[..., object], arguments: Any) -> None:
    with log.open("a") as stream:
        for standard in (sys.stdout, sys.stderr):
            os.dup2(stream.fileno(), standard.fileno())
    logging.basicConfig(format="%(message)s")
    logging.getLogger("paracap").setLevel(logging.INFO)
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.seed()  # As in a new process; forks would all share one state.
    with join_process_group() as group:
        work(group, *arguments)
