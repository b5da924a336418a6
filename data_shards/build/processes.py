"""Make shards in several processes, each with its own GPU or its share of the cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, Generic

from paracap.data_shards.build.making import Notify, OneProcess
from paracap.data_shards.build.plan import Origin, Plan
from paracap.data_shards.build.sources.base import FeatureSource
from paracap.data_shards.build.sources.threads import own_cores
from paracap.data_shards.common.allocator import keep_freed_memory
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Identity, LeftOut

_maker: OneProcess[Any]  # In a worker, it keeps the extractor loaded from one shard to the next.


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


class Processes(Generic[Origin]):
    """Workers that take the shards in turn. Each is a pool of its own, since its GPU differs."""

    def __init__(self, pools: Sequence[ProcessPoolExecutor], identity: Identity | None) -> None:
        self._pools, self.identity = pools, identity

    def make(self, out: Path, plan: Plan[Origin], notify: Notify) -> None:
        shards = zip(cycle(self._pools), plan.items())
        futures = [pool.submit(_make, out, {stem: members}) for pool, (stem, members) in shards]
        for future in as_completed(futures):
            for faults in future.result():
                notify(faults)


@contextmanager
def start_processes(
    source: FeatureSource[Origin], count: int, gpus: Sequence[str]
) -> Iterator[OneProcess[Origin] | Processes[Origin]]:
    """Start the source in `count` processes, and end them when the block ends for any reason."""
    if count == 1:
        yield OneProcess(source)
        return
    context = multiprocessing.get_context("spawn")  # Neither CUDA nor OpenMP survives a fork.
    environments = [_environment(number, count, gpus) for number in range(count)]
    pools = [ProcessPoolExecutor(1, context, _set_up_worker, (one,)) for one in environments]
    others = set(multiprocessing.active_children())
    started = [pool.submit(_start, source) for pool in pools]
    workers = set(multiprocessing.active_children()) - others
    try:
        try:
            identity, *_ = (future.result() for future in started)
            yield Processes(pools, identity)
        finally:
            for worker in workers:  # A pool would wait for the shard that is being made.
                worker.terminate()
            for pool in pools:
                pool.shutdown()
    except BrokenProcessPool:
        own_ends = (worker.exitcode for worker in workers if worker.exitcode != -signal.SIGTERM)
        raise UserError(
            f"A sharding process ended with status {next(own_ends, -signal.SIGTERM)}. If memory "
            "ran out, take fewer --processes. The same command goes on from the last whole shard."
        ) from None


def _environment(number: int, count: int, gpus: Sequence[str]) -> dict[str, str]:
    threads = str(max(own_cores() // count, 1))
    gpu = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
    return {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, **gpu}


def _set_up_worker(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    sys.stdout = sys.stderr  # Whatever a library prints must not end up in the report.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    keep_freed_memory()


def _start(source: FeatureSource[Origin]) -> Identity | None:
    global _maker
    _maker = OneProcess(source)
    return _maker.identity


def _make(out: Path, plan: Plan[Origin]) -> list[list[LeftOut]]:
    faults: list[list[LeftOut]] = []
    _maker.make(out, plan, faults.append)
    return faults


def _end_with_parent() -> None:
    """Exit when the parent does. It holds the locks, so an orphan would write without them."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
