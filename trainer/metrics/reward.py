"""The self-critical reward: CIDEr-D with the training set's document frequencies, and BLEU-4."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

from paracap.data_shards.common.normalization import for_scoring
from paracap.trainer.metrics.bleu import bleu, bleu_statistics
from paracap.trainer.metrics.cider import DocumentFrequencies, cider_d
from paracap.trainer.metrics.ngrams import Floats, Words, count_ngrams, hash_word
from paracap.trainer.metrics.tokenization import tokenize

END_MARK = 1
_NEEDS_CONTEXT = 0
_CONTEXT_FREE = re.compile(r"[A-Za-z]{2,}[.,]?|[A-Za-z.,]?")  # No neighbour changes their tokens.


@lru_cache(maxsize=1 << 18)
def _hashes_alone(word: str) -> tuple[int, ...]:
    if _CONTEXT_FREE.fullmatch(word):
        return tuple(map(hash_word, tokenize(word)))
    return (_NEEDS_CONTEXT,)


def hashed_words(text: str, ended: bool = True) -> Words:
    """Tokenize and hash a caption. Without the end mark, models learn to stop on "with a"."""
    hashes = list(chain.from_iterable(map(_hashes_alone, text.split(" "))))
    if _NEEDS_CONTEXT in hashes:
        hashes = list(map(hash_word, tokenize(for_scoring(text))))
    if ended:
        hashes.append(END_MARK)
    return hashes


def training_frequencies(captions: Iterable[Sequence[str]]) -> DocumentFrequencies:
    """Count the document frequencies in the captions of each training image."""
    return DocumentFrequencies.of(list(map(hashed_words, texts)) for texts in captions)


def reward(
    candidates: Sequence[Sequence[Words]],
    references: Sequence[Sequence[Words]],
    frequencies: DocumentFrequencies,
    bleu_weight: float = 0.0,
) -> Floats:
    """Return each candidate's reward, [images, candidates]."""
    counts = count_ngrams(candidates, references)
    cider = cider_d(counts, frequencies)
    return cider + bleu_weight * bleu(bleu_statistics(counts))[..., -1] if bleu_weight else cider
