"""Count the lengths, vocabulary and repeats of captions in one pass."""

from array import array
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from paracap.data_shards.common.normalization import Normalizer, split_words

COMMONEST = 10
_NORMALIZE = Normalizer(lowercase=True, strip_punctuation=True)


@lru_cache(1 << 17)
def _words(spaced: str) -> tuple[str, ...]:
    """Return the words in a text without spaces: usually one, but many in Chinese."""
    text = _NORMALIZE(spaced)
    return tuple(word.strip() for word in split_words(text)) if text else ()


def spread(counts: Counter[int]) -> dict[str, float]:
    """Summarise some values, given how often each occurs."""
    if not counts:
        return {}
    values = sorted(counts)
    below = np.cumsum([counts[value] for value in values])
    median, p99 = (values[np.searchsorted(below, share * below[-1])] for share in (0.5, 0.99))
    mean = round(sum(value * counts[value] for value in values) / counts.total(), 2)
    return {"min": values[0], "median": median, "mean": mean, "p99": p99, "max": values[-1]}


class TextFigures:
    """Accumulates the statistics. It keeps only the vocabulary, and eight bytes a caption."""

    def __init__(self) -> None:
        self._per_image: Counter[int] = Counter()
        self._lengths: Counter[int] = Counter()
        self._words: dict[str, Counter[str]] = {}  # By split.
        self._hashes = array("q")  # Of each image's distinct captions.
        self._repeated = 0

    def add(self, split: str, captions: Sequence[str]) -> None:
        sentences = [tuple(w for part in text.split() for w in _words(part)) for text in captions]
        self._per_image[len(sentences)] += 1
        words = self._words.setdefault(split, Counter())
        for sentence in sentences:
            self._lengths[len(sentence)] += 1
            words.update(sentence)
        distinct = set(sentences)
        self._repeated += len(sentences) - len(distinct)
        self._hashes.extend(map(hash, distinct))

    def figures(self) -> dict[str, Any]:
        words: Counter[str] = sum(self._words.values(), Counter())
        trained = self._words.get("train")
        unseen = {
            split: round(sum(n for w, n in own.items() if w not in trained) / own.total(), 4)
            for split, own in sorted(self._words.items())
            if trained and own and split != "train"
        }
        ranked = sorted(words, key=lambda word: (-words[word], word))
        return {
            "captions_per_image": spread(self._per_image),
            "words_per_caption": spread(self._lengths),
            "vocabulary": {
                "words": words.total(),
                "distinct": len(words),
                "seen_once": sum(count == 1 for count in words.values()),
                "seen_5_times_or_more": sum(count >= 5 for count in words.values()),
                "commonest": " ".join(ranked[:COMMONEST]),
                "share_not_in_train": unseen,
            },
        }

    def duplicates(self) -> dict[str, int]:
        images = np.unique(np.array(self._hashes, np.int64), return_counts=True)[1]
        return {
            "captions_repeated_in_an_image": self._repeated,
            "captions_of_several_images": int((images > 1).sum()),
        }
