"""Reading samples from a folder of shards, in bounded memory."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path

from data_shards.manifest import Shard, read_manifest
from data_shards.order import LANES, EpochOrder
from data_shards.records import Sample
from data_shards.shard_reader import ShardReader, check_size

OPEN_SHARDS = 4 * LANES


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.reader = lru_cache(OPEN_SHARDS)(partial(ShardReader, folder))

    def check_files(self, splits: Iterable[str]) -> None:
        """Find a missing or cut-off tar now, not hours into a training."""
        for split in splits:
            for shard in self.manifest.shards_of(split, self.folder):
                check_size(self.folder, shard)

    def split(
        self, name: str, start: int = 0, stop: int | None = None, captions: int | None = None
    ) -> "Split":
        """Images `start` to `stop` of a split, each with its first `captions` captions."""
        spans = []
        before = 0
        for shard in self.manifest.shards_of(name, self.folder):
            first = max(start - before, 0)
            last = shard.images if stop is None else min(stop - before, shard.images)
            if first < last:
                spans.append((shard, range(first, last)))
            before += shard.images
        return Split(self, spans, captions)


class Split:
    def __init__(
        self, dataset: Dataset, spans: list[tuple[Shard, range]], captions: int | None
    ) -> None:
        self._dataset, self._spans, self._captions = dataset, spans, captions
        self._sizes = [len(numbers) for _, numbers in spans]
        self._starts = [0, *accumulate(self._sizes)]
        self._order = lru_cache(2)(partial(EpochOrder, self._sizes))

    def __len__(self) -> int:
        return self._starts[-1]

    def _read(self, span: int, within: int, with_regions: bool) -> Sample:
        shard, numbers = self._spans[span]
        sample = self._dataset.reader(shard).read(numbers[within], with_regions)
        if self._captions is None:
            return sample
        return replace(sample, captions=sample.captions[: self._captions])

    def stored(self, positions: Iterable[int], with_regions: bool) -> Iterator[Sample]:
        """Samples by their positions in the stored order."""
        for position in positions:
            span = bisect_right(self._starts, position) - 1
            yield self._read(span, position - self._starts[span], with_regions)

    def texts(self) -> Iterator[Sample]:
        return self.stored(range(len(self)), with_regions=False)

    def shuffled(
        self, seed: int, epoch: int, positions: Iterable[int], with_regions: bool
    ) -> list[Sample]:
        """Samples by their positions in an epoch's order."""
        order = self._order(seed, epoch)
        return [self._read(*order.locate(position), with_regions) for position in positions]
