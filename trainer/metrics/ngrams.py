"""N-grams as integers, counted once for both BLEU and CIDEr-D."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

MAX_ORDER = 4

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Sentence = Sequence[Hashable]  # Words or token ids.


@dataclass(frozen=True)
class NgramCounts:
    """One row for each distinct n-gram of each sentence, sorted by sentence and then n-gram."""

    sentence: Integers
    ngram: Integers
    count: Integers


@dataclass(frozen=True)
class OrderCounts:
    """The n-grams of one length. Their ids lie below `distinct` and hold for this corpus only."""

    distinct: int
    candidates: NgramCounts
    references: NgramCounts
    # The pairs of rows in which a candidate and a reference of its image have the same n-gram.
    shared_candidate_rows: Integers
    shared_reference_rows: Integers


@dataclass(frozen=True)
class CorpusCounts:
    """Candidate i belongs to image i. References are numbered through, image after image."""

    candidate_lengths: Integers
    reference_lengths: Integers
    reference_images: Integers
    orders: tuple[OrderCounts, ...]


def count_corpus(
    candidates: Sequence[Sentence], references: Sequence[Sequence[Sentence]]
) -> CorpusCounts:
    """Count the 1- to 4-grams of one candidate and at least one reference for each image."""
    images = len(candidates)
    reference_images = np.repeat(np.arange(images), [len(group) for group in references])
    tokens, lengths = number_tokens([*candidates, *chain.from_iterable(references)])
    orders = tuple(
        _match(counts, images, reference_images) for counts in count_ngrams(tokens, lengths)
    )
    return CorpusCounts(lengths[:images], lengths[images:], reference_images, orders)


def number_tokens(sentences: Sequence[Sentence]) -> tuple[Integers, Integers]:
    """All the sentences end to end as ids from 0, and the length of each."""
    tokens = list(chain.from_iterable(sentences))
    ids = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
    return (
        np.fromiter(map(ids.__getitem__, tokens), np.int64, len(tokens)),
        np.fromiter(map(len, sentences), np.int64, len(sentences)),
    )


def count_ngrams(tokens: Integers, lengths: Integers) -> list[NgramCounts]:
    """Counts for each order, from sentences laid end to end. Token ids must not be negative."""
    vocabulary_size = int(tokens.max(initial=0)) + 1
    sentence = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.arange(len(tokens))
    tokens_left = np.cumsum(lengths)[sentence] - starts
    ngrams = tokens
    counts = [_count(sentence, ngrams)]
    for order in range(2, MAX_ORDER + 1):
        fits = tokens_left[starts] >= order
        starts = starts[fits]
        extended = ngrams[fits] * vocabulary_size + tokens[starts + order - 1]
        # Numbering anew at each order keeps ids within 64 bits without the collisions of a hash.
        ngrams = np.unique(extended, return_inverse=True)[1]
        counts.append(_count(sentence[starts], ngrams))
    return counts


def _count(sentence: Integers, ngrams: Integers) -> NgramCounts:
    distinct = int(ngrams.max(initial=0)) + 1
    keys, count = np.unique(sentence * distinct + ngrams, return_counts=True)
    sentence, ngram = np.divmod(keys, distinct)
    return NgramCounts(sentence, ngram, count)


def _match(counts: NgramCounts, images: int, reference_images: Integers) -> OrderCounts:
    distinct = int(counts.ngram.max(initial=0)) + 1
    split = int(np.searchsorted(counts.sentence, images))
    candidates = NgramCounts(counts.sentence[:split], counts.ngram[:split], counts.count[:split])
    references = NgramCounts(
        counts.sentence[split:] - images, counts.ngram[split:], counts.count[split:]
    )
    # The last key equals no other, and gives every search a row to land on.
    keys = np.append(candidates.sentence * distinct + candidates.ngram, images * distinct)
    wanted = reference_images[references.sentence] * distinct + references.ngram
    rows = np.searchsorted(keys, wanted)
    shared = np.flatnonzero(keys[rows] == wanted)
    return OrderCounts(distinct, candidates, references, rows[shared], shared)
