"""The losses and the throughput since the last logged step."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from paracap.data_shards.common.peak_memory import peak_gb
from paracap.trainer.distributed.process_group import ProcessGroup

# These depend on the machine, and so differ between runs that give the same weights.
MACHINE_METRICS = (
    "steps_per_second",
    "tokens_per_second",
    "device_peak_share",
    "data_wait_share",
    "peak_memory_gb",
)


@dataclass
class Tally:
    """The sums of all ranks. A checkpoint keeps them, so a resumed run logs the same lines."""

    sums: dict[str, float] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)
    skipped: int = 0

    def add(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> None:
        for term, value in sums.items():
            self.sums[term] = self.sums.get(term, 0.0) + value
            self.counts[term] = self.counts.get(term, 0.0) + counts[term]

    def read(self, factors: Mapping[str, float]) -> dict[str, float]:
        means = {term: self.sums[term] / count for term, count in self.counts.items() if count}
        losses = weigh(means, factors) if self.counts else {}
        return {**losses, "skipped_steps": self.skipped} if self.skipped else losses


class Speedometer:
    def __init__(self, group: ProcessGroup, peak_speed: float) -> None:
        """`peak_speed` is the operations a second that one rank's device can reach."""
        self._group, self._peak_speed = group, peak_speed
        self.restart()

    def restart(self) -> None:
        self._steps, self._tokens, self._operations, self._waited = 0, 0.0, 0.0, 0.0
        self._start = time.perf_counter()

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._waited += time.perf_counter() - start

    def add(self, tokens: float, operations: float) -> None:
        """Count a step, with the sums of all ranks."""
        self._steps += 1
        self._tokens += tokens
        self._operations += operations

    def read(self) -> dict[str, float]:
        """All ranks call this. The wait and the memory are those of the worst one."""
        seconds, group = time.perf_counter() - self._start, self._group
        wait, memory = group.greatest([self._waited / seconds, peak_gb(group.device)])
        known = {
            "tokens_per_second": self._tokens / seconds,
            "device_peak_share": self._operations / (seconds * group.size * self._peak_speed),
        }
        return {
            "steps_per_second": self._steps / seconds,
            **{name: value for name, value in known.items() if value},
            "data_wait_share": wait,
            "peak_memory_gb": memory,
        }


def weigh(means: Mapping[str, float], factors: Mapping[str, float]) -> dict[str, float]:
    """Return the whole loss, each loss as loss/TERM, and each measure under its own name."""
    total = sum(factors.get(term, 0) * mean for term, mean in means.items())
    named = {f"loss/{term}" if term in factors else term: mean for term, mean in means.items()}
    return {"loss": float(total), **named}
