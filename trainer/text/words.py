"""A tokenizer of whole words, as the papers use."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat

from paracap.data_shards.common.normalization import Normalizer, split_words
from paracap.trainer.text.tokenizer import SPECIAL_TOKENS, UNK, EncodedWords, OwnSpecialIds


class WordTokenizer(OwnSpecialIds):
    kind = "word"

    def __init__(self, words: Sequence[str], normalize: Normalizer) -> None:
        self.normalize = normalize
        self._tokens = [*(" " + token for token in SPECIAL_TOKENS), *words]
        self._ids = {word: number for number, word in enumerate(words, len(SPECIAL_TOKENS))}
        self._plain_ids = {word[1:]: number for word, number in self._ids.items() if word[0] == " "}

    @classmethod
    def train(
        cls, sentences: Iterable[str], normalize: Normalizer, min_count: int
    ) -> "WordTokenizer":
        counts: Counter[str] = Counter()
        for sentence in sentences:
            counts.update(split_words(normalize(sentence)))
        kept = [word for word, count in counts.items() if count >= min_count]
        return cls(sorted(kept, key=lambda word: (-counts[word], word)), normalize)

    def extended(self, sentences: Iterable[str], min_count: int) -> "WordTokenizer":
        """Return a tokenizer that also knows the words of `sentences`. Existing ids stay."""
        found = self.train(sentences, self.normalize, min_count)
        return WordTokenizer(list(self._ids | found._ids), self.normalize)

    @classmethod
    def from_bytes(cls, content: bytes, normalize: Normalizer) -> "WordTokenizer":
        return cls(json.loads(content), normalize)

    def to_bytes(self) -> bytes:
        words = self._tokens[len(SPECIAL_TOKENS) :]
        return json.dumps(words, ensure_ascii=False, indent=0).encode()

    def __len__(self) -> int:
        return len(self._tokens)

    def encode(self, text: str) -> list[int]:
        if (words := self.normalize.usual_words(text)) is not None:
            return list(map(self._plain_ids.get, words, repeat(UNK)))
        return [self._ids.get(token, UNK) for token in split_words(self.normalize(text))]

    def encode_words(self, text: str) -> EncodedWords:
        tokens = split_words(self.normalize(text))
        ids = [self._ids.get(token, UNK) for token in tokens]
        return EncodedWords([token.lstrip() for token in tokens], ids, list(range(len(ids))))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join([self._tokens[number] for number in ids]).strip()
