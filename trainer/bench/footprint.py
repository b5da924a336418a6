"""The time and the peak memory of some work, in a process that has done nothing else."""

import importlib
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from paracap.data_shards.common.peak_memory import peak_gb
from paracap.trainer.bench.results import Figures

T = TypeVar("T")


def spawned(work: Callable[[], T]) -> T:
    # What its libraries print goes to stderr, and so stays out of the report.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.dup2, (2, 1)) as pool:
        return pool.submit(work).result()


def _measure(work: Callable[[Path], Figures], path: Path, imports: Sequence[str]) -> Figures:
    for module in imports:
        importlib.import_module(module)
    start = time.perf_counter()
    figures = work(path) | {"seconds": time.perf_counter() - start}
    return figures | {"peak_gb": peak_gb(), "file_gb": path.stat().st_size / 1e9}


def in_new_process(work: Callable[[Path], Figures], path: Path, *imports: str) -> Figures:
    """`imports` are loaded before the clock starts."""
    return spawned(partial(_measure, work, path, imports))


def growth(usual: Figures, large: Figures) -> Figures:
    factors = {key: large[key] / usual[key] for key in ("seconds", "peak_gb", "file_gb")}
    return {"usual": usual, "ten_times": large, "growth": factors}
