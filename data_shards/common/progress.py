"""Show progress on standard error, as a bar on a terminal and as plain lines in a log."""

import logging
import sys
import time
from types import TracebackType

from tqdm import tqdm

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, label: str, total: int, unit: str, done: int = 0) -> None:
        self.label, self.total, self.unit, self.done = label, total, unit, done
        shown = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._bar = (
            tqdm(desc=label, total=total, initial=done, unit=f" {unit}", leave=False)
            if shown
            else None
        )
        self._last_line = time.monotonic()

    def advance(self, count: int = 1, note: str = "") -> None:
        self.done += count
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info(f"{self.label}: {self.done:,}/{self.total:,} {self.unit}  {note}".rstrip())

    def __enter__(self) -> "Progress":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.close()
