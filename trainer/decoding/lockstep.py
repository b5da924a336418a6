"""Keeping ranks in step while they run a model whose weights are partitioned.

Under ZeRO 3 every call of a module gathers its weights from all ranks. A rank with shorter
sentences or fewer batches must therefore go on making the same calls, on a dummy row.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.trainer.models.protocols import AnyRank, DecodingState

T = TypeVar("T")
Result = TypeVar("Result")


class _LockstepState:
    """Before each token, it tells the other ranks that this one goes on."""

    def __init__(self, state: DecodingState, any_rank: AnyRank) -> None:
        self._state, self._any_rank = state, any_rank
        self.sources, self.device = state.sources, state.device

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        self._any_rank(True)
        return self._state.step(tokens, ended)

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        self._state.select(rows, sources)
        self.sources = self._state.sources


def search_in_step(
    search: Callable[[DecodingState], Result], state: DecodingState, any_rank: AnyRank | None
) -> Result:
    """Run a search, and then decode one dummy row until every rank's search has ended."""
    if any_rank is None:
        return search(state)
    found = search(_LockstepState(state, any_rank))
    first = torch.zeros(1, dtype=torch.int64, device=state.device)
    state.select(first, first)
    while any_rank(False):
        state.step(first)
    return found


def map_in_step(
    work: Callable[[list[T]], Result], batches: Iterable[list[T]], any_rank: AnyRank | None
) -> Iterator[Result]:
    """Apply `work` to each batch, and then to empty ones until every rank has run out.

    If reading a batch fails, the error is raised only then, so that no rank is left waiting.
    """
    if any_rank is None:
        return map(work, batches)
    remaining, results, fault = iter(batches), [], None
    while True:
        try:
            batch = next(remaining, [])
        except (UserError, OSError) as error:
            remaining, batch, fault = iter(()), [], error
        if not any_rank(bool(batch)):
            break
        result = work(batch)
        if batch:
            results.append(result)
    if fault:
        raise fault
    return iter(results)
