"""The self-critical reward: CIDEr-D with the training set's document frequencies, and BLEU-4.

Words and n-grams are 64-bit hashes, so a batch is scored with one sort and a few array operations.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.common.normalization import space_out
from paracap.trainer.metrics.bleu import DENOMINATOR_GUARD, NUMERATOR_GUARD
from paracap.trainer.metrics.cider import SCALE, SIGMA
from paracap.trainer.metrics.ngrams import MAX_ORDER, Floats, Integers
from paracap.trainer.metrics.tokenization import tokenize

Hashes = NDArray[np.uint64]
Words = list[int]  # A sentence's hashed words.

END_MARK = 1
_UNSURE = 0
_SAME_ANYWHERE = re.compile(r"[A-Za-z]{2,}[.,]?|[A-Za-z.,]?")  # No neighbour changes their tokens.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_GROUP_BITS = 20  # The top bits of a sort key name the image and the n-gram's order.
_IMAGES_AT_ONCE = 5000


@lru_cache(maxsize=1 << 18)
def _hash(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest())


@lru_cache(maxsize=1 << 18)
def _hashes_alone(word: str) -> tuple[int, ...]:
    return tuple(map(_hash, tokenize(word))) if _SAME_ANYWHERE.fullmatch(word) else (_UNSURE,)


def hashed_words(text: str, ended: bool = True) -> Words:
    """The words that the scores see. Without the end mark, models learn to stop on "with a"."""
    hashes = list(chain.from_iterable(map(_hashes_alone, text.split(" "))))
    if _UNSURE in hashes:
        hashes = list(map(_hash, tokenize(space_out(text))))
    if ended:
        hashes.append(END_MARK)
    return hashes


def _ngrams(sentences: Sequence[Words]) -> tuple[Hashes, Integers, Integers, Integers]:
    """Every n-gram's hash, order from 0 and sentence; and each sentence's length."""
    lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
    total = int(lengths.sum())
    words = np.fromiter(chain(*sentences, [0] * MAX_ORDER), np.uint64, total + MAX_ORDER)
    hashes = np.empty((MAX_ORDER, total), np.uint64)
    hashes[0] = words[:total]
    for order in range(1, MAX_ORDER):
        hashes[order] = hashes[order - 1] * _MULTIPLIER + words[order : order + total]
    sentence = np.repeat(np.arange(len(sentences)), lengths)
    fits = np.arange(MAX_ORDER)[:, None] < lengths.cumsum()[sentence] - np.arange(total)
    orders, starts = fits.nonzero()
    return hashes[fits] * _MULTIPLIER, orders, sentence[starts], lengths


def _sort_keys(groups: Integers, hashes: Hashes) -> Hashes:
    return groups.astype(np.uint64) << np.uint64(64 - _GROUP_BITS) | hashes >> np.uint64(
        _GROUP_BITS
    )


@dataclass(frozen=True)
class Frequencies:
    """The n-grams of more than one image. The others weigh as unseen ones do."""

    images: int
    hashes: Hashes  # Sorted. The last is no n-gram, and gives every search a place to land.
    weights: Floats  # log(images / images that have it)

    @classmethod
    def of(cls, captions: Iterable[Sequence[str]]) -> "Frequencies":
        remaining, images, once_an_image = iter(captions), 0, []
        while chunk := list(islice(remaining, _IMAGES_AT_ONCE)):
            hashes, _, sentence, _ = _ngrams([hashed_words(text) for text in chain(*chunk)])
            image = np.repeat(np.arange(len(chunk)), [len(texts) for texts in chunk])[sentence]
            once_an_image.append(hashes[np.unique(_sort_keys(image, hashes), return_index=True)[1]])
            images += len(chunk)
        hashes, counts = np.unique(np.concatenate(once_an_image), return_counts=True)
        shared = counts > 1
        weights = np.log(images / np.append(counts[shared], 1))
        return cls(images, np.append(hashes[shared], ~np.uint64(0)), weights)

    def idf(self, hashes: Hashes) -> Floats:
        # A binary search is several times as fast when it is asked in order.
        order, idf = hashes.argsort(), np.empty(len(hashes))
        wanted = hashes[order]
        rows = np.searchsorted(self.hashes, wanted)
        idf[order] = np.where(
            self.hashes[rows] == wanted, self.weights[rows], math.log(self.images)
        )
        return idf


@dataclass(frozen=True)
class _Counts:
    """A row for each n-gram of each image, and a column for each sentence of that image."""

    hashes: Hashes  # [rows]
    groups: Integers  # [rows]: image * MAX_ORDER + order
    candidates: Floats  # [rows, candidates]
    references: Floats  # [rows, most references]
    candidate_lengths: Integers  # [images, candidates]
    reference_lengths: Integers  # [images, most references], or -1 where there are fewer

    def sum_by_group(self, values: Floats, rows: Integers | slice) -> Floats:
        """[rows, ...] to [images, orders, ...]. A group's rows lie together."""
        groups, images = self.groups[rows], len(self.candidate_lengths)
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        sums = np.zeros((images * MAX_ORDER, *values.shape[1:]))
        sums[groups[starts]] = np.add.reduceat(values, starts)
        return sums.reshape(images, MAX_ORDER, *values.shape[1:])


def _count(candidates: Sequence[Sequence[Words]], references: Sequence[Sequence[Words]]) -> _Counts:
    tries, most = len(candidates[0]), max(map(len, references))
    columns = tries + most
    grid = [
        words
        for made, true in zip(candidates, references, strict=True)
        for words in (*made, *true, *[[]] * (most - len(true)))
    ]
    hashes, orders, sentence, lengths = _ngrams(grid)
    image, column = np.divmod(sentence, columns)
    groups = image * MAX_ORDER + orders
    keys = _sort_keys(groups, hashes)
    by_key = keys.argsort()
    keys = keys[by_key]
    new = np.concatenate([[True], keys[1:] != keys[:-1]])
    first = by_key[new]
    # Stored column by column, so that sums over the rows read memory in order.
    cells = column[by_key] * len(first) + (new.cumsum() - 1)
    sums = np.bincount(cells, np.ones(len(cells)), columns * len(first))
    counts = np.asarray(sums, np.float64).reshape(columns, -1).T
    lengths = lengths.reshape(-1, columns)
    present = np.arange(most) < np.array([len(true) for true in references])[:, None]
    reference_lengths = np.where(present, lengths[:, tries:], -1)
    return _Counts(
        hashes[first],
        groups[first],
        counts[:, :tries],
        counts[:, tries:],
        lengths[:, :tries],
        reference_lengths,
    )


def _cider_d(counts: _Counts, frequencies: Frequencies) -> Floats:
    squared_idf = frequencies.idf(counts.hashes)[:, None] ** 2
    made, true = counts.candidates, counts.references
    made_norms = counts.sum_by_group(made * made * squared_idf, slice(None))
    true_norms = counts.sum_by_group(true * true * squared_idf, slice(None))
    shared = np.flatnonzero(made.sum(1) * true.sum(1))
    clipped = np.minimum(made[shared, :, None], true[shared, None])
    products = counts.sum_by_group(clipped * (true[shared] * squared_idf[shared])[:, None], shared)
    norms = np.sqrt(made_norms[..., None] * true_norms[:, :, None])
    cosines = (products / np.where(norms > 0, norms, 1)).mean(1)  # [images, candidates, references]
    gaps = np.maximum(counts.candidate_lengths, 1)[..., None] - counts.reference_lengths[:, None]
    totals = (cosines * np.exp(-(gaps**2) / (2 * SIGMA**2))).sum(2)
    return SCALE * totals / (counts.reference_lengths >= 0).sum(1, keepdims=True)


def _bleu_4(counts: _Counts) -> Floats:
    clipped = np.minimum(counts.candidates, counts.references.max(1, keepdims=True))
    matches = counts.sum_by_group(clipped, slice(None))
    made, true = counts.candidate_lengths, counts.reference_lengths[:, None]
    tries = np.maximum(made[:, None] - np.arange(MAX_ORDER)[:, None], 0)
    precision = ((matches + NUMERATOR_GUARD) / (tries + DENOMINATOR_GUARD)).prod(1)
    # Of two references equally close, the shorter counts.
    distances = np.where(true < 0, np.inf, np.abs(true - made[..., None] + 0.25))
    closest = np.take_along_axis(counts.reference_lengths, distances.argmin(2), 1)
    ratio = (made + NUMERATOR_GUARD) / (closest + DENOMINATOR_GUARD)
    return precision ** (1 / MAX_ORDER) * np.exp(np.minimum(1 - 1 / ratio, 0))


def reward(
    candidates: Sequence[Sequence[Words]],
    references: Sequence[Sequence[Words]],
    frequencies: Frequencies,
    bleu_weight: float = 0.0,
) -> Floats:
    """[images, candidates]. Every image has the same number of candidates."""
    counts = _count(candidates, references)
    cider = _cider_d(counts, frequencies)
    return cider + bleu_weight * _bleu_4(counts) if bleu_weight else cider
