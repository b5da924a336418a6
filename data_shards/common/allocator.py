"""Tune glibc's allocator to keep freed memory in the process."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_USUAL_MMAP_MAX, _LEAST_RETURNED = 65536, 2**20

_tuned: ctypes.CDLL | None = None
_is_returning = False


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks at once, which every step would fault in again.

    The price is that the process stays at its peak size. The user's own settings win. Huge pages
    and tcmalloc gain 3% or less beyond this.
    """
    global _tuned
    chosen = {"MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"} & os.environ.keys()
    if platform.libc_ver()[0] == "glibc" and not chosen:
        _tuned = ctypes.CDLL(None)
        _tuned.mallopt(_M_MMAP_MAX, 0)
        _tuned.mallopt(_M_TRIM_THRESHOLD, -1)


@contextmanager
def returning_freed_memory() -> Iterator[None]:
    """Let glibc return large blocks, during work that would not reuse them or has no room."""
    global _is_returning
    if _tuned is None or _is_returning:
        yield
        return
    _tuned.malloc_trim(0)
    _tuned.mallopt(_M_MMAP_THRESHOLD, _LEAST_RETURNED)
    _tuned.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
    _is_returning = True
    try:
        yield
    finally:
        _is_returning = False
        _tuned.mallopt(_M_MMAP_MAX, 0)
