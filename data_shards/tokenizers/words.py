"""Whole words, as in the papers."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat

import regex

from data_shards.tokenizers.base import SPECIAL_TOKENS, UNK, EncodedWords, Normalizer

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--[{_UNSPACED}]]+"
# A word, or else one character with its marks: scripts without spaces go by character. A token
# carries the space before it, so joining tokens gives the text back.
_TOKEN = regex.compile(
    rf" ?(?:'(?=s\b))?{_LETTERS}(?:['\u2019-]{_LETTERS})*| ?[^ ]\p{{M}}*", regex.VERSION1
)
_UNSPACED_CHARACTER = regex.compile(rf"([{_UNSPACED}]\p{{M}}*)")


def _is_plain(text: str) -> bool:
    """Then its tokens are what lies between its spaces."""
    return text.isascii() and text.encode().replace(b" ", b"").isalnum()


def split_words(text: str) -> list[str]:
    if _is_plain(text):
        return [" " + word for word in text.split()]
    return list(_TOKEN.findall(" " + text))


def space_out(text: str) -> str:
    """With spaces around each character of the scripts that have none."""
    return text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \1 ", text)


class WordTokenizer:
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
        """With the sentences' other words after its own, whose ids stay."""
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
