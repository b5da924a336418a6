"""Making shards in several processes, each with its own GPU or its share of the cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Generic

from paracap.data_shards.build.making import Notify, OneProcess
from paracap.data_shards.build.plan import Origin, Plan
from paracap.data_shards.build.sources.base import FeatureSource
from paracap.data_shards.build.sources.threads import own_cores
from paracap.data_shards.common.allocator import keep_freed_memory
from paracap.data_shards.common.errors import UserError, describe_error


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


class Processes(Generic[Origin]):
    def __init__(self, workers: dict[Connection, BaseProcess]) -> None:
        self._workers = workers
        self.identity, *_ = (self._receive(line) for line in workers)

    def make(self, out: Path, plan: Plan[Origin], notify: Notify) -> None:
        shards, busy = list(plan.items()), list(self._workers)
        for number, line in enumerate(busy):
            with suppress(ConnectionError):  # Listening to it tells what became of it.
                line.send((out, dict(shards[number :: len(busy)])))
        while busy:
            ready = wait(busy)
            for line in [line for line in busy if line in ready]:
                if (faults := self._receive(line)) is None:
                    busy.remove(line)
                else:
                    notify(faults)

    def _receive(self, line: Connection) -> Any:
        try:
            message = line.recv()
        except (EOFError, ConnectionError):
            self._workers[line].join()
            raise UserError(
                f"A sharding process ended with status {self._workers[line].exitcode}. If memory "
                "ran out, take fewer --processes. The same command goes on from the last whole "
                "shard."
            ) from None
        if isinstance(message, UserError):
            raise message
        return message


@contextmanager
def start_processes(
    supply: FeatureSource[Origin], count: int, gpus: Sequence[str]
) -> Iterator[OneProcess[Origin] | Processes[Origin]]:
    if count == 1:
        yield OneProcess(supply)
        return
    context = multiprocessing.get_context("spawn")  # Neither CUDA nor OpenMP survives a fork.
    workers: dict[Connection, BaseProcess] = {}
    try:
        for number in range(count):
            threads = str(max(own_cores() // count, 1))
            environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
            if gpus:
                environment["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
            ours, theirs = context.Pipe()
            worker = context.Process(target=_work, args=(supply, theirs, environment))
            worker.start()
            theirs.close()
            workers[ours] = worker
        yield Processes(workers)
    finally:
        for line, started in workers.items():
            started.kill()
            started.join()
            line.close()


def _work(supply: FeatureSource[Origin], line: Connection, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends us.
    sys.stdout = sys.stderr  # Whatever a library prints must not end up in the report.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    keep_freed_memory()
    try:
        maker = OneProcess(supply)
        line.send(maker.identity)
        out, plan = line.recv()
        maker.make(out, plan, line.send)
        line.send(None)
    except (UserError, OSError, EOFError) as error:
        with suppress(ConnectionError):
            line.send(UserError(error if isinstance(error, EOFError) else describe_error(error)))


def _end_with_parent() -> None:
    """The parent holds the locks. An orphan would write on beside the next command."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
