"""What a row yields."""

from collections.abc import Callable
from typing import Any

Figures = dict[str, Any]  # Alone, for a row that is not timed in turns.
Work = tuple[Callable[[], object], Callable[[], object]]  # Ours, and the baseline's.
Measured = tuple[Callable[[], object], Callable[[], object], Figures]
