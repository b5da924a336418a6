"""What all tokenizers share: special ids, and the clean-up of text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import regex

PAD, BOS, EOS, UNK = SPECIAL_IDS = range(4)
SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>")

# Marks that belong to a word or a number stay: man's, t-shirt, 3.5.
_PUNCTUATION = regex.compile(
    r"(?:(?<=[\p{L}\p{M}\d])['\u2019-](?=[\p{L}\d])|(?<=\d)[.,:](?=\d)|'(?=s\b)|[&%])(*SKIP)(*F)"
    r"|[\p{P}`]"
)
_USUAL = re.compile(r"[a-zA-Z ,.]*")  # Most captions, which need none of that.
_CONTROL = regex.compile(r"\p{Cc}")


@dataclass(frozen=True)
class Normalizer:
    """Composes accents and makes one space of white space and control codes.

    On request it also does as the papers do."""

    lowercase: bool = False
    strip_punctuation: bool = False

    def usual_words(self, text: str) -> list[str] | None:
        """The result's words, if they are easy to find and have only the letters a to z."""
        if not (self.strip_punctuation and _USUAL.fullmatch(text)):
            return None
        return (
            (text.lower() if self.lowercase else text).replace(",", " ").replace(".", " ").split()
        )

    def __call__(self, text: str) -> str:
        if (words := self.usual_words(text)) is not None:
            return " ".join(words)
        text = text.lower() if self.lowercase else text
        if not text.isprintable():
            text = _CONTROL.sub(" ", text)
        if self.strip_punctuation:
            text = _PUNCTUATION.sub(" ", text)
        return " ".join(unicodedata.normalize("NFC", text).split())


class EncodedWords(NamedTuple):
    words: list[str]
    ids: list[int]
    owners: list[int]  # For each id, the number of its word.


class Tokenizer(Protocol):
    """`decode(encode(text)) == normalize(text)`, for all text that the vocabulary covers."""

    kind: str
    normalize: Normalizer

    def __len__(self) -> int: ...

    def encode(self, text: str) -> list[int]:
        """Ids without BOS or EOS."""

    def encode_words(self, text: str) -> EncodedWords:
        """The same ids, with the words that they spell."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def to_bytes(self) -> bytes: ...
