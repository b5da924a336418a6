"""Starting ranks again and again, without paying for the imports each time."""

import logging
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from paracap.data_shards.common.allocator import keep_freed_memory
from paracap.trainer.distributed.launch import free_port, rank_variables
from paracap.trainer.distributed.rendezvous import join_process_group


def has_gpus_for(ranks: int) -> bool:
    return torch.cuda.device_count() >= ranks


@contextmanager
def running_ranks(
    ranks: int, log: Path, work: Callable[..., object], *arguments: Any
) -> Iterator[list[BaseProcess]]:
    """Each has one thread, and calls `work(group, *arguments)`. Leaving the block kills them.

    With one GPU they run on the CPU, even one alone, so that it can be compared with two.
    """
    context: Any = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    if not torch.cuda.is_available():
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["paracap.trainer.bench.preload"])
    port, processes = free_port(), []
    # DeepSpeed picks its device as it is imported, before any code of a rank runs.
    on_cpu = (
        {} if has_gpus_for(max(ranks, 2)) else {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
    )
    try:
        with patch.dict(os.environ, on_cpu):
            for rank in range(ranks):
                variables = rank_variables(rank, ranks, port) | {"OMP_NUM_THREADS": "1"}
                process = context.Process(target=_be, args=(variables, log, work, arguments))
                process.start()
                processes.append(process)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.join()


def _be(variables: dict[str, str], log: Path, work: Callable[..., object], arguments: Any) -> None:
    os.environ.update(variables)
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
