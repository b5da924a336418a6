"""Prefetch in threads. Reading, hashing, decoding and resizing all release the GIL."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

MOST_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def own_cores() -> int:
    """Count the cores that this process may use, which under SLURM are not all of the node's."""
    cores = len(os.sched_getaffinity(0))
    stated = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"))
    return max(min([cores, *(int(count) for count in stated if count.isdecimal())]), 1)


def work_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int = 1
) -> Generator[Result, None, None]:
    """Map `work` over `items` in threads, in order.

    Only `ahead` results are held beyond one for each thread, so memory is bounded.
    """
    threads = min(own_cores(), MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    # Filters are global, so they are set here once, and not by the threads.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        try:
            for item in items:
                waiting.append(pool.submit(work, item))
                if len(waiting) >= threads + ahead:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
