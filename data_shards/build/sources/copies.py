"""Take the samples that the output folder holds already from its own shards."""

from collections.abc import Container, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Generic

from paracap.data_shards.build.plan import Member, Origin
from paracap.data_shards.build.sources.base import FeatureSource, Outcome, Outcomes
from paracap.data_shards.format.records import Identity
from paracap.data_shards.load.dataset import OPEN_SHARDS
from paracap.data_shards.load.local import LocalStorage
from paracap.data_shards.load.shard_reader import ShardReader


class WithCopies(Generic[Origin]):
    """A source that copies each member's `copy_of`, and asks another source for the rest."""

    def __init__(self, source: FeatureSource[Origin], folder: Path) -> None:
        self._source, self._folder = source, folder

    def start(self) -> Identity | None:
        return self._source.start()

    def checksums(
        self, members: Sequence[Member[Origin]], trusted: Container[str] | None = None
    ) -> Outcomes:
        return self._source.checksums(members, trusted)

    def make(self, shards: Sequence[Sequence[Member[Origin]]]) -> Outcomes:
        reader = lru_cache(OPEN_SHARDS)(partial(ShardReader, LocalStorage(self._folder)))
        new = [[member for member in members if not member.copy_of] for members in shards]
        with closing(self._source.make(new)) as made:
            for member in chain.from_iterable(shards):
                if (stored := member.copy_of) is None:
                    yield next(made)
                    continue
                image, sample = member.image, reader(stored.shard).read(stored.number, True)
                sample = replace(sample, id=image.id, file=image.file, captions=image.captions)
                yield Outcome(stored.checksum, sample)
