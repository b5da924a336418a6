"""Which training images serve which task, and what their text is like."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from data_shards.dataset import Dataset, Split
from data_shards.errors import UserError
from data_shards.tokenizers.base import SPECIAL_IDS, UNK, Tokenizer
from trainer.recipes.schema import DataSettings

log = logging.getLogger(__name__)

USUAL_LENGTH_SHARE = 0.995


@dataclass(frozen=True)
class Survey:
    images: int
    captions: int
    sets: int
    lone_sets: int  # Of one sentence, and so without a pair.
    pairs: int
    tokens: int
    unknown_tokens: int
    cut_sentences: int
    usual_length: int

    def report(self, tokenizer: Tokenizer) -> None:
        log.info(
            f"Data: {self.images:,} images with {self.captions:,} captions; {self.sets:,} "
            f"paraphrase sets with {self.pairs:,} pairs ({self.lone_sets:,} sets have one sentence "
            "and so no pair)."
        )
        unknown = self.unknown_tokens / self.tokens
        log.log(
            logging.WARNING if unknown > 0.1 else logging.INFO,
            f"Tokenizer: {tokenizer.kind}, {len(tokenizer):,} tokens; {unknown:.1%} of the "
            f"text is unknown to it{'. Lower tokenizer.min_count' if unknown > 0.1 else ''}.",
        )
        if self.cut_sentences:
            log.warning(
                f"{self.cut_sentences:,} sentences are cut for training by data.max_tokens."
            )


class Corpus:
    def __init__(self, dataset: Dataset, settings: DataSettings) -> None:
        self.dataset, self._settings = dataset, settings
        total, paired = len(dataset.split("train")), settings.paired_images
        if paired is None and settings.paired_share is not None:
            paired = max(round(settings.paired_share * total), 1)
        if paired is not None and paired > total:
            raise UserError(
                f"data.paired_images is {paired:,}, but {dataset.name} has {total:,} training "
                "images. Lower it."
            )
        # Shards are in hashed order, so a prefix is a random sample, the same for every seed.
        self.pictured = dataset.split("train", stop=paired, captions=settings.captions_per_image)
        self.paraphrased = self.pictured if paired is None else dataset.split("train", start=paired)
        for name in ("train", "val"):
            if not any(shard.captions for shard in dataset.shards_of(name)):
                raise UserError(f"The {name} split of {dataset.name} has no captions. Add some.")

    def split_for(self, reads_pictures: bool) -> Split:
        return self.pictured if reads_pictures else self.paraphrased

    def sentences(self) -> Iterator[str]:
        """All the text that training sees, once."""
        for split in dict.fromkeys((self.pictured, self.paraphrased)):
            for sample in split.texts():
                yield from sample.captions

    def survey(self, tokenizer: Tokenizer) -> Survey:
        if len(tokenizer) == len(SPECIAL_IDS):
            raise UserError(
                "No word is frequent enough for the vocabulary. Lower tokenizer.min_count."
            )
        lengths: Counter[int] = Counter()
        unknown = 0
        for ids in map(tokenizer.encode, self.sentences()):
            lengths[len(ids)] += 1
            unknown += ids.count(UNK)
        ordered = sorted(lengths)
        covered = zip(ordered, accumulate(lengths[length] for length in ordered), strict=True)
        usual = next(n for n, count in covered if count >= USUAL_LENGTH_SHARE * lengths.total())
        limit = self._settings.max_tokens or ordered[-1]
        set_sizes = Counter(len(sample.captions) for sample in self.paraphrased.texts())
        return Survey(
            images=len(self.pictured),
            captions=sum(len(sample.captions) for sample in self.pictured.texts()),
            sets=len(self.paraphrased),
            lone_sets=set_sizes[1],
            pairs=sum(size * (size - 1) * count for size, count in set_sizes.items()),
            tokens=sum(length * count for length, count in lengths.items()),
            unknown_tokens=unknown,
            cut_sentences=sum(count for length, count in lengths.items() if length > limit),
            usual_length=min(usual, limit),
        )


@dataclass(frozen=True)
class Text:
    corpus: Corpus
    tokenizer: Tokenizer
    survey: Survey
