"""How much data a training has, found before any picture is extracted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean

from paracap.data_shards.extractors.vision_language.geometry import USUAL_PHOTO
from paracap.data_shards.format.records import CaptionSet, Identity
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.data_shards.load.storage import Place
from paracap.trainer.training.data.mixture import Mixture

_SAMPLED = 64  # Pictures whose captions are measured.
_BYTES_IN_A_TOKEN = 4
_USUAL_CAPTION = "A brown dog runs along the beach with a ball in its mouth."


@dataclass(frozen=True)
class Amounts:
    """The defaults stand for data that has not been named: it is like Flickr8k."""

    train: int = 6000
    val: int = 1000
    captions: Sequence[Sequence[str]] = ((_USUAL_CAPTION,) * 5,)  # Of some training pictures.
    extractor: Identity | None = None  # Of the shards that exist already.
    regions: int = 0  # Of a picture in those.
    photo: tuple[int, int] = USUAL_PHOTO
    largest: Sequence[str] = ()  # The sentences of the sample with the most text, if it is known.

    def with_largest(self, samples: Iterable[Sequence[str]]) -> "Amounts":
        return replace(self, largest=max(samples, key=lambda s: sum(map(len, s)), default=()))

    @classmethod
    def of(
        cls, captions: Iterable[CaptionSet], shards: Mixture | None, searched: int = _SAMPLED
    ) -> "Amounts":
        """The largest sample is sought among `captions`, and `searched` pictures of the shards."""
        images = [image for own in captions for image in own.images]
        if not (images or shards):
            return cls()
        datasets = shards.datasets if shards else []
        new = [image.captions for image in images if image.split == "train"]
        train, val = (
            Split.joined(d.split(name) for d in datasets if name in d.manifest.splits)
            for name in ("train", "val")
        )
        sampled = [*new[:_SAMPLED], *(sample.captions for sample in train.texts(_SAMPLED))]
        new_val = sum(image.split == "val" for image in images)
        counts = len(new) + len(train), new_val + len(val)
        first = next(train.stored(range(len(train))[:1], True), None)
        amounts = cls(*counts, sampled).with_largest(
            chain(new, (sample.captions for sample in train.texts(searched)))
        )
        if not (shards and first and first.regions):
            return amounts
        regions = len(first.regions.features)
        return replace(amounts, extractor=shards.extractor, regions=regions, photo=first.size)

    def sentences(self, most: int | None) -> float:
        """Return the mean number of a picture's captions, if it keeps at most `most`."""
        return fmean([len(texts[:most]) for texts in self.captions] or [1])

    @property
    def length(self) -> float:
        """Estimate the tokens of a caption with its end mark, without a tokenizer."""
        sizes = [len(text.encode()) for texts in self.captions for text in texts]
        return fmean(sizes or [0]) / _BYTES_IN_A_TOKEN + 1


def count_new(captions: Iterable[CaptionSet], reuse: Sequence[Place]) -> int:
    """Count the pictures that the shards in `reuse` seem to lack, judging by their names."""
    splits = (data.split(name) for data in map(Dataset, reuse) for name in data.manifest.splits)
    known = {sample.file for split in splits for sample in split.texts()}
    return sum(image.file not in known for own in captions for image in own.images)
