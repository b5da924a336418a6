"""The ranks of a training, and what they say to each other."""

import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import Store  # type: ignore[attr-defined]

from paracap.data_shards.common.errors import SharedError, UserError, describe_error

T = TypeVar("T")

TIMEOUT = timedelta(minutes=30)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int
    size: int
    device: torch.device
    host_group: Any  # Over gloo, for Python objects.
    store: Store

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, values: Tensor) -> list[float]:
        """Add the ranks' values up. It runs on the device, since gloo takes a hop for each rank."""
        if self.size > 1:
            values = values.to(self.device, torch.float64, copy=True)
            dist.all_reduce(values)
        return values.tolist()

    def greatest(self, values: Sequence[float]) -> list[float]:
        """Return each value's maximum over the ranks. It runs on the host, and waits for no GPU."""
        found = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(found, dist.ReduceOp.MAX, self.host_group)
        return found.tolist()

    def any(self, flag: bool) -> bool:
        """Say whether any rank's flag is set."""
        return self.sum(torch.tensor([float(flag)]))[0] > 0

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Return every rank's result of `work`. Bad input on one rank is raised on all."""
        outcomes = [_attempt(work)] * self.size
        if self.size > 1:
            dist.all_gather_object(outcomes, outcomes[0], group=self.host_group)
        return _results(outcomes)

    def locally(self, work: Callable[[], T]) -> T:
        """Every rank does the work and keeps its own result, but they fail together."""
        results: list[T] = []
        self.gather(lambda: results.append(work()))
        return results[0]

    def raise_any(self, error: UserError | OSError | None) -> None:
        """If any rank has an error, raise it on all."""

        def fail() -> None:
            if error is not None:
                raise error

        self.gather(fail)

    def adopt_thread(self) -> None:
        """Give a new thread this rank's GPU, or it would pin its memory through GPU 0."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def seed(self, seed: int) -> None:
        # Without CUDA, torch.manual_seed records a whole stack trace for it at every call.
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_main(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, and all ranks get its result."""
        outcomes: list[Any] = [_attempt(work) if self.is_main else None]
        if self.size > 1:
            dist.broadcast_object_list(outcomes, 0, group=self.host_group)
        return _results(outcomes)[0]


def node_name() -> str:
    """Name this machine as its scheduler does."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def _attempt(work: Callable[[], T]) -> tuple[T | None, str | None]:
    try:
        return work(), None
    except (UserError, OSError) as error:
        return None, describe_error(error)


def _results(outcomes: Sequence[tuple[Any, str | None]]) -> list[Any]:
    for _, message in outcomes:
        if message is not None:
            raise SharedError(message)
    return [result for result, _ in outcomes]
