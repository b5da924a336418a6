"""Read samples from a folder of shards, in bounded memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise
from pathlib import Path

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.format.manifest import MANIFEST, REBUILD, Manifest, Shard, read_manifest
from paracap.data_shards.format.records import SENTENCE_VECTORS, Identity, Sample
from paracap.data_shards.format.shard_file import read_index
from paracap.data_shards.load.local import LocalStorage
from paracap.data_shards.load.order import LANES, EpochOrder, interleave
from paracap.data_shards.load.shard_reader import ShardReader, check_size
from paracap.data_shards.load.storage import Place, Storage, parse_place

OPEN_SHARDS = 4 * LANES


def _open_storage(place: Place) -> Storage:
    place = parse_place(place) if isinstance(place, str) else place
    if isinstance(place, Path):
        return LocalStorage(place)
    from paracap.data_shards.load.remote import RemoteStorage  # fsspec is slow to import.

    return RemoteStorage(place)


def updated_error(name: str) -> UserError:
    return UserError(
        f"{name} was updated while this command was reading it, and old and new data are never "
        "mixed. Run the command again. A training that has taken steps needs another --out, and "
        "can go on from its best weights with --from RUN."
    )


class Dataset:
    def __init__(self, place: Place) -> None:
        self.storage = _open_storage(place)
        self.name = self.storage.name
        self.manifest = self._read_manifest()
        self._open = lru_cache(OPEN_SHARDS)(partial(ShardReader, self.storage))

    def reader(self, shard: Shard) -> ShardReader:
        try:
            return self._open(shard)
        except UserError as error:
            raise self.unless_updated(error) from None

    def _read_manifest(self) -> Manifest:
        return self.storage.parse(MANIFEST, lambda path: read_manifest(path.parent))

    def unless_updated(self, error: UserError) -> UserError:
        """Return the error of a failed read, or its real cause if an update has taken the file."""
        with suppress(UserError, OSError):
            if self._read_manifest().splits != self.manifest.splits:
                return updated_error(self.name)
        return error

    @property
    def full_name(self) -> str:
        """The name, with a local path made absolute."""
        return self.name if self.storage.is_remote else str(Path(self.name).resolve())

    @property
    def text_tower(self) -> Identity | None:
        """The identity of what made the sentences' vectors, if these are such shards."""
        identity = self.manifest.extractor
        return identity if identity and identity["kind"] == SENTENCE_VECTORS else None

    @property
    def extractor(self) -> Identity:
        """The identity of the extractor. Text shards have none, which is an error here."""
        if self.manifest.extractor is None or self.text_tower:
            raise UserError(
                f"{self.name} holds text alone, and no pictures. Name shards that were made with "
                "--images or --features."
            )
        return self.manifest.extractor

    def shards_of(self, split: str) -> list[Shard]:
        if split not in (splits := self.manifest.splits):
            raise UserError(
                f"{self.name} has no split '{split}'. {suggest(split, splits)} "
                "`paracap shards --new-splits` makes train, val and test."
            )
        return splits[split]

    def has_captions(self, split: str) -> bool:
        return any(shard.captions for shard in self.manifest.splits.get(split, ()))

    def check_files(self, splits: Iterable[str]) -> None:
        """Find a missing or cut-off tar now, not hours into a training."""
        shards = chain.from_iterable(map(self.shards_of, dict.fromkeys(splits)))
        try:
            list(self.storage.each(partial(check_size, self.storage), shards))
        except UserError as error:
            raise self.unless_updated(error) from None

    def split(
        self, name: str, start: int = 0, stop: int | None = None, captions: int | None = None
    ) -> "Split":
        """Return images `start` to `stop` of a split, each with its first `captions` captions."""
        spans = []
        before = 0
        for shard in self.shards_of(name):
            first = max(start - before, 0)
            last = shard.images if stop is None else min(stop - before, shard.images)
            if first < last:
                spans.append(_Span(self, shard, range(first, last), captions))
            before += shard.images
        return Split(spans)


def _hashes(shard: Shard, index: Path) -> list[str]:
    match read_index(index).get("origin"):
        case {"stored": dict(stored)} if len(stored) == shard.images:
            return list(map(str, stored.values()))
    raise UserError(f"{index} lacks the hashes of its pictures. {REBUILD}")


@dataclass(frozen=True, slots=True)
class _Span:
    dataset: Dataset
    shard: Shard
    numbers: Sequence[int]
    captions: int | None


class Split:
    def __init__(self, spans: Sequence[_Span]) -> None:
        self._spans = spans
        self._sizes = [len(span.numbers) for span in spans]
        self._starts = [0, *accumulate(self._sizes)]
        self._order = lru_cache(2)(partial(EpochOrder, self._sizes))
        remote = next((s.dataset.storage for s in spans if s.dataset.storage.is_remote), None)
        self.is_remote = remote is not None
        self._each = remote.each if remote else map

    @classmethod
    def joined(cls, splits: Iterable["Split"]) -> "Split":
        return cls([span for split in splits for span in split._spans])

    def __len__(self) -> int:
        return self._starts[-1]

    def first(self, count: int) -> "Split":
        """Return the first `count` samples of the stored order."""
        pairs = zip(self._spans, self._starts, strict=False)
        return Split([replace(s, numbers=s.numbers[: count - at]) for s, at in pairs if at < count])

    def without(self, positions: Iterable[int]) -> "Split":
        """Return this split without the samples at some positions of the stored order."""
        dropped, spans = sorted(positions), []
        for span, (start, end) in zip(self._spans, pairwise(self._starts), strict=True):
            own = set(dropped[bisect_left(dropped, start) : bisect_left(dropped, end)])
            if not own:
                spans.append(span)
            elif kept := [n for place, n in enumerate(span.numbers, start) if place not in own]:
                spans.append(replace(span, numbers=kept))
        return Split(spans)

    def picture_hashes(self) -> Iterator[str]:
        """Yield the hash of each sample's picture, or of its given features, in stored order."""
        for span in self._spans:
            try:
                hashes = span.dataset.storage.parse(span.shard.index, partial(_hashes, span.shard))
            except UserError as error:
                raise span.dataset.unless_updated(error) from None
            yield from (hashes[number] for number in span.numbers)

    def _read(self, places: Iterable[tuple[int, int]], with_regions: bool) -> Iterator[Sample]:
        def read(job: tuple[_Span, ShardReader, int]) -> Sample:
            span, reader, within = job
            try:
                sample = reader.read(span.numbers[within], with_regions)
            except UserError as error:
                raise span.dataset.unless_updated(error) from None
            if span.captions is None:
                return sample
            return replace(sample, captions=sample.captions[: span.captions])

        # Readers are found in this thread, so that several do not fetch one index.
        spans = ((self._spans[span], within) for span, within in places)
        return self._each(read, ((s, s.dataset.reader(s.shard), within) for s, within in spans))

    def stored(self, positions: Iterable[int], with_regions: bool) -> Iterator[Sample]:
        """Yield samples by their positions in the stored order."""
        spans = ((bisect_right(self._starts, position) - 1, position) for position in positions)
        return self._read(((span, at - self._starts[span]) for span, at in spans), with_regions)

    def texts(self, most: int | None = None) -> Iterator[Sample]:
        return self.stored(range(len(self))[:most], with_regions=False)

    def shuffled(
        self, seed: int, epoch: int, positions: Iterable[int], with_regions: bool
    ) -> list[Sample]:
        """Return samples by their positions in an epoch's order."""
        return list(self._read(map(self._order(seed, epoch).locate, positions), with_regions))


class Blend(Split):
    """Several splits in one, of which part i gives `counts[i]` samples to each epoch.

    Each part runs through its own epochs at its own pace, so none of its samples comes again before
    all have come. The counts must add up to the number of samples.
    """

    def __init__(self, parts: Sequence[Split], counts: Sequence[int]) -> None:
        super().__init__([span for part in parts for span in part._spans])
        self._parts, self._counts = parts, counts

    def shuffled(
        self, seed: int, epoch: int, positions: Iterable[int], with_regions: bool
    ) -> list[Sample]:
        wanted: dict[tuple[int, int], dict[int, int]] = {}  # By the part and its own epoch.
        for slot, position in enumerate(positions):
            part, given = interleave(position, self._counts)
            own_epoch, place = divmod(epoch * self._counts[part] + given, len(self._parts[part]))
            wanted.setdefault((part, own_epoch), {})[slot] = place
        samples: dict[int, Sample] = {}
        for (part, own_epoch), places in wanted.items():
            own_seed = derive_seed(seed, "part", part)
            read = self._parts[part].shuffled(own_seed, own_epoch, places.values(), with_regions)
            samples.update(zip(places, read, strict=True))
        return [samples[slot] for slot in range(len(samples))]
