"""What a run's text is like."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from paracap.data_shards.common.normalization import Normalizer
from paracap.data_shards.load.dataset import Split
from paracap.trainer.text.tokenizer import UNK, Tokenizer
from paracap.trainer.training.data.corpus import COUNTED, Corpus

log = logging.getLogger(__name__)

USUAL_LENGTH_SHARE = 0.995
LEAK_WORDS = 6  # Shorter sentences coincide by chance.


@dataclass(frozen=True)
class TextStats:
    images: int
    captions: int
    pairs: int  # Among the captions.
    text_pairs: int  # In the corpora.
    sets: int
    lone_sets: int  # Of one sentence, and so without a pair.
    tokens: int
    unknown_tokens: int
    cut_sentences: int
    leaked_sentences: int
    usual_length: int
    sampled: bool

    def has_pairs(self, corpus: str) -> bool:
        return bool((corpus != "text" and self.pairs) or (corpus != "captions" and self.text_pairs))

    def report(self, tokenizer: Tokenizer) -> None:
        sampled = f", counting the first {COUNTED:,} of each source" if self.sampled else ""
        log.info(
            f"Data: {self.images:,} images with {self.captions:,} captions; {self.sets:,} "
            f"paraphrase sets with {self.pairs + self.text_pairs:,} pairs ({self.lone_sets:,} sets "
            f"have one sentence and so no pair){sampled}."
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
        if self.leaked_sentences:
            log.warning(
                f"{self.leaked_sentences:,} captions of held-out images are also training "
                "sentences of --text, which flatters the scores. Take them out of that corpus."
            )


@dataclass(frozen=True)
class Text:
    corpus: Corpus
    tokenizer: Tokenizer
    survey: TextStats


def measure_text(corpus: Corpus, tokenizer: Tokenizer) -> TextStats:
    lengths: Counter[int] = Counter()
    unknown = 0
    for ids in map(tokenizer.encode, corpus.sentences()):
        lengths[len(ids)] += 1
        unknown += ids.count(UNK)
    ordered = sorted(lengths)
    covered = zip(ordered, accumulate(lengths[length] for length in ordered), strict=True)
    usual = next(n for n, count in covered if count >= USUAL_LENGTH_SHARE * lengths.total())
    limit = corpus.settings.max_tokens or ordered[-1]
    pictured, own, extra = map(_sizes, ([corpus.pictured], [corpus.for_text_tasks], corpus.extra))
    return TextStats(
        images=pictured.total(),
        captions=sum(size * count for size, count in pictured.items()),
        pairs=_pairs(own),
        text_pairs=_pairs(extra),
        sets=own.total() + extra.total(),
        lone_sets=own[1] + extra[1],
        tokens=sum(length * count for length, count in lengths.items()),
        unknown_tokens=unknown,
        cut_sentences=sum(count for length, count in lengths.items() if length > limit),
        leaked_sentences=_leaks(corpus) if corpus.extra else 0,
        usual_length=min(usual, limit),
        sampled=max(map(len, (corpus.pictured, corpus.for_text_tasks, *corpus.extra))) > COUNTED,
    )


def _sizes(splits: Sequence[Split]) -> Counter[int]:
    return Counter(len(sample.captions) for split in splits for sample in split.texts(COUNTED))


def _pairs(sizes: Counter[int]) -> int:
    return sum(size * (size - 1) * count for size, count in sizes.items())


def _leaks(corpus: Corpus) -> int:
    plain, dataset = Normalizer(lowercase=True, strip_punctuation=True), corpus.dataset

    def long_sentences(splits: Sequence[Split]) -> set[int]:
        samples = (sample for split in splits for sample in split.texts(COUNTED))
        texts = (plain(text) for sample in samples for text in sample.captions)
        return {hash(text) for text in texts if len(text.split()) >= LEAK_WORDS}

    held_out = [dataset.split(name) for name in dataset.manifest.splits if name != "train"]
    return len(long_sentences(held_out) & long_sentences(corpus.extra))
