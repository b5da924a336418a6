"""Keep a picture that is in two splits under different names only in the held-out one.

No caption file shows such copies, so they are found by their checksums. Otherwise a model would be
scored on pictures that it was trained on.
"""

from collections.abc import Container, Iterable, Sequence
from contextlib import closing
from itertools import chain
from typing import Generic

from paracap.data_shards.build.plan import Member, Origin
from paracap.data_shards.build.sources.base import FeatureSource, Outcomes
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.records import CaptionedImage, Identity

# Of two copies, the one with the higher rank stays. Other splits are neither trained on nor scored.
_RANKS: dict[str | None, int] = {"train": 1, "val": 2, "test": 3}


Hashed = tuple[CaptionedImage, str]  # With the checksum of its input.


def rank(split: str | None) -> int:
    return _RANKS.get(split, 0)


def hash_held_out(source: FeatureSource[Origin], members: Sequence[Member[Origin]]) -> list[Hashed]:
    """Read the held-out pictures once beforehand, so that each part of the work decides alike."""
    held_out, hashed = [member for member in members if rank(member.image.split) > 1], []
    with Progress("Hashing held-out pictures", len(held_out), "images") as progress:
        for member, outcome in zip(held_out, source.checksums(held_out), strict=True):
            hashed.append((member.image, outcome.checksum))
            progress.advance()
    return hashed


class WithoutDuplicates(Generic[Origin]):
    """A source that gives no sample for a picture whose bytes are in a more held-out split."""

    def __init__(self, source: FeatureSource[Origin], pictures: Iterable[Hashed]) -> None:
        """`pictures` must include all the held-out ones."""
        self._source = source
        ranked = ((rank(image.split), checksum) for image, checksum in pictures if checksum)
        held_out = sorted(pair for pair in ranked if pair[0] > 1)
        self._best_ranks = {checksum: best for best, checksum in held_out}

    def drops(self, image: CaptionedImage, checksum: str) -> bool:
        return 0 < rank(image.split) < self._best_ranks.get(checksum, 0)

    def start(self) -> Identity | None:
        return self._source.start()

    def make(self, shards: Sequence[Sequence[Member[Origin]]]) -> Outcomes:
        return self._filter(chain.from_iterable(shards), self._source.make(shards))

    def checksums(
        self, members: Sequence[Member[Origin]], trusted: Container[str] | None = None
    ) -> Outcomes:
        return self._filter(members, self._source.checksums(members, trusted))

    def _filter(self, members: Iterable[Member[Origin]], outcomes: Outcomes) -> Outcomes:
        with closing(outcomes):
            for member, outcome in zip(members, outcomes, strict=True):
                if self.drops(member.image, outcome.checksum):
                    outcome.sample, outcome.is_duplicate = None, True
                yield outcome
