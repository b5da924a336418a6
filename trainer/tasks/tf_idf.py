"""The weights of words in the distance loss (Wen et al., eq. 3)."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from paracap.trainer.text.tokenizer import Tokenizer


class TfIdf:
    def __init__(self, captions: Iterable[Sequence[str]], tokenizer: Tokenizer) -> None:
        """`captions` holds those of each training image."""
        self._tokenizer = tokenizer
        having: Counter[str] = Counter()
        images = 0
        for texts in captions:
            having.update({word for text in texts for word in tokenizer.encode_words(text).words})
            images += 1
        self._rarest = math.log(images)
        self._idf = {word: math.log(images / count) for word, count in having.items()}

    def weights(self, text: str, limit: int | None) -> list[float]:
        """Weigh the first `limit` tokens. A word's pieces share its weight."""
        encoded = self._tokenizer.encode_words(text)
        owners = encoded.owners[:limit]
        words = encoded.words[: owners[-1] + 1] if owners else []
        idf, rarest, length = self._idf, self._rarest, len(words)
        by_word = [words.count(word) / length * idf.get(word, rarest) for word in words]
        return [by_word[owner] / owners.count(owner) for owner in owners]
