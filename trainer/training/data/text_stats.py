"""Statistics of a run's training text: its size, its unknown words and its lengths."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from paracap.data_shards.load.dataset import Split
from paracap.trainer.settings import MOST_LENGTH
from paracap.trainer.text.tokenizer import Tokenizer
from paracap.trainer.training.data.corpus import COUNTED, Corpus

log = logging.getLogger(__name__)

USUAL_LENGTH_SHARE = 0.995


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
    usual_length: int  # In tokens, enough for nearly all captions.
    sampled: bool
    usual_text_length: int = 0  # The same for the corpora.
    changed_sentences: int = 0  # Those that a tokenizer without an unknown token alters.
    leaked_sentences: int = 0  # Only version 1 of a run could train on held-out captions.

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
        if self.changed_sentences:
            log.warning(
                f"The tokenizer does not give {self.changed_sentences:,} sentences back as they "
                "were, so the model will not learn to write them exactly. It may drop accents or "
                "case. If that matters, choose another model."
            )
        if self.leaked_sentences:
            log.warning(
                f"This run has trained on {self.leaked_sentences:,} captions of held-out images "
                "through --text, which flatters its scores. A new run leaves them out."
            )


@dataclass(frozen=True)
class TrainingText:
    corpus: Corpus
    tokenizer: Tokenizer
    stats: TextStats


def measure_text(corpus: Corpus, tokenizer: Tokenizer) -> TextStats:
    captions: Counter[int] = Counter()
    others: Counter[int] = Counter()
    unknown = changed = 0
    for counts, texts in ((captions, corpus.own_sentences()), (others, corpus.extra_sentences())):
        for text in texts:
            counts[len(ids := tokenizer.encode(text))] += 1
            if tokenizer.unknown_id is None:
                changed += tokenizer.decode(ids) != tokenizer.normalize(text)
            unknown += sum(token == tokenizer.unknown_id for token in ids)
    lengths = captions + others
    limit = corpus.settings.max_tokens or max(lengths)
    pictured, own, extra = map(_sizes, (corpus.pictured, corpus.for_text_tasks, corpus.extra))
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
        usual_length=min(_usual_length(captions), limit, MOST_LENGTH),
        sampled=max(map(len, corpus.pictured + corpus.for_text_tasks + corpus.extra)) > COUNTED,
        usual_text_length=min(_usual_length(others), limit, MOST_LENGTH),
        changed_sentences=changed,
    )


def _usual_length(lengths: Counter[int]) -> int:
    ordered, enough = sorted(lengths), USUAL_LENGTH_SHARE * lengths.total()
    covered = zip(ordered, accumulate(lengths[length] for length in ordered), strict=True)
    return next((length for length, count in covered if count >= enough), 0)


def _sizes(splits: Sequence[Split]) -> Counter[int]:
    return Counter(len(sample.captions) for split in splits for sample in split.texts(COUNTED))


def _pairs(sizes: Counter[int]) -> int:
    return sum(size * (size - 1) * count for size, count in sizes.items())
