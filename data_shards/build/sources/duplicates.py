"""Keep a picture that is in two splits under different names only in the held-out one.

No caption file shows such copies, so they are found by their checksums. Otherwise a model would be
scored on pictures that it was trained on.
"""

from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import chain
from typing import Generic

from paracap.data_shards.build.plan import Member, Origin
from paracap.data_shards.build.sources.base import FeatureSource, Outcomes
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.records import Identity

# Of two copies, the one with the higher rank stays. Other splits are neither trained on nor scored.
_RANKS: dict[str | None, int] = {"train": 1, "val": 2, "test": 3}


class WithoutDuplicates(Generic[Origin]):
    """A source that gives no sample for a picture whose bytes are in a more held-out split.

    It reads the held-out pictures once beforehand, so that each part of the work decides alike.
    """

    def __init__(self, source: FeatureSource[Origin], members: Sequence[Member[Origin]]) -> None:
        self._source = source
        self._best_ranks: dict[str, int] = {}  # By checksum.
        held_out = sorted((member for member in members if _rank(member) > 1), key=_rank)
        with Progress("Hashing held-out pictures", len(held_out), "images") as progress:
            for member, outcome in zip(held_out, source.checksums(held_out), strict=True):
                if outcome.checksum:
                    self._best_ranks[outcome.checksum] = _rank(member)
                progress.advance()

    def start(self) -> Identity | None:
        return self._source.start()

    def make(self, shards: Sequence[Sequence[Member[Origin]]]) -> Outcomes:
        return self._filter(chain.from_iterable(shards), self._source.make(shards))

    def checksums(self, members: Sequence[Member[Origin]]) -> Outcomes:
        return self._filter(members, self._source.checksums(members))

    def _filter(self, members: Iterable[Member[Origin]], outcomes: Outcomes) -> Outcomes:
        with closing(outcomes):
            for member, outcome in zip(members, outcomes, strict=True):
                if 0 < _rank(member) < self._best_ranks.get(outcome.checksum, 0):
                    outcome.sample, outcome.is_duplicate = None, True
                yield outcome


def _rank(member: Member[Origin]) -> int:
    return _RANKS.get(member.image.split, 0)
