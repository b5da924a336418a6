"""The n-gram counter behind BLEU, CIDEr-D and the self-critical reward.

Words and n-grams are 64-bit hashes, so a batch of images is counted with one sort.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

MAX_ORDER = 4
IMAGES_AT_ONCE = 128  # A batch's table has a column for each reference of its richest image.

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Hashes = NDArray[np.uint64]
Words = Sequence[int]  # A sentence's hashed words.

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_GROUP_BITS = 20  # The top bits of a sort key name the image and the n-gram's order.


@lru_cache(maxsize=1 << 18)
def hash_word(word: str) -> int:
    digest = hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)


def in_batches(images: Iterable[T]) -> Iterator[list[T]]:
    """Cut a corpus into batches that are small enough to be counted at once."""
    remaining = iter(images)
    while batch := list(islice(remaining, IMAGES_AT_ONCE)):
        yield batch


@dataclass(frozen=True)
class NgramCounts:
    """A table with a row for each n-gram of each image, and a column for each of its sentences."""

    hashes: Hashes  # [rows]
    groups: Integers  # [rows]: image * MAX_ORDER + order, ascending
    candidates: Floats  # [rows, candidates]
    references: Floats  # [rows, most references]
    candidate_lengths: Integers  # [images, candidates]
    reference_lengths: Integers  # [images, most references], or -1 where there are fewer

    def sum_by_group(self, values: Floats, rows: Integers | slice = slice(None)) -> Floats:
        """Add up the `values` of some rows, [rows, ...], into [images, orders, ...]."""
        groups, images = self.groups[rows], len(self.candidate_lengths)
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        sums = np.zeros((images * MAX_ORDER, *values.shape[1:]))
        sums[groups[starts]] = np.add.reduceat(values, starts)
        return sums.reshape(images, MAX_ORDER, *values.shape[1:])


def count_ngrams(
    candidates: Sequence[Sequence[Words]], references: Sequence[Sequence[Words]]
) -> NgramCounts:
    """Count the 1- to 4-grams of a batch of images, which all have equally many candidates."""
    per_image, most = len(candidates[0]), max(map(len, references))
    columns = per_image + most
    grid = [
        words
        for made, true in zip(candidates, references, strict=True)
        for words in (*made, *true, *[[]] * (most - len(true)))
    ]
    hashes, orders, sentence, lengths = _hash_ngrams(grid)
    image, column = np.divmod(sentence, columns)
    groups = image * MAX_ORDER + orders
    by_key, is_new = _sort(groups, hashes)
    first = by_key[is_new]
    # The table is stored column by column, so that sums over the rows read memory in order.
    cells = column[by_key] * len(first) + (is_new.cumsum() - 1)
    sums = np.bincount(cells, np.ones(len(cells)), columns * len(first))
    counts = np.asarray(sums, np.float64).reshape(columns, len(first)).T
    lengths = lengths.reshape(-1, columns)
    present = np.arange(most) < np.array([len(true) for true in references])[:, None]
    return NgramCounts(
        hashes[first],
        groups[first],
        counts[:, :per_image],
        counts[:, per_image:],
        lengths[:, :per_image],
        np.where(present, lengths[:, per_image:], -1),
    )


def distinct_ngrams(images: Sequence[Sequence[Words]]) -> Hashes:
    """Return the n-grams in a batch of images' sentences, each once for every image that has it."""
    hashes, _, sentence, _ = _hash_ngrams(list(chain.from_iterable(images)))
    image = np.repeat(np.arange(len(images)), [len(sentences) for sentences in images])
    by_key, is_new = _sort(image[sentence], hashes)
    return hashes[by_key[is_new]]


def _hash_ngrams(sentences: Sequence[Words]) -> tuple[Hashes, Integers, Integers, Integers]:
    """Return every n-gram's hash, order (from 0) and sentence, and each sentence's length."""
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


def _sort(groups: Integers, hashes: Hashes) -> tuple[Integers, NDArray[np.bool_]]:
    """Return the order that sorts n-grams by group and hash, and where each new one starts."""
    keys = groups.astype(np.uint64) << np.uint64(64 - _GROUP_BITS)
    keys |= hashes >> np.uint64(_GROUP_BITS)
    by_key = keys.argsort()
    keys, is_new = keys[by_key], np.ones(len(keys), np.bool_)
    is_new[1:] = keys[1:] != keys[:-1]
    return by_key, is_new
