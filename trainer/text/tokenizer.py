"""What all tokenizers share: their protocol and their special ids."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from paracap.data_shards.common.normalization import Normalizer

PAD, BOS, EOS, UNK = SPECIAL_IDS = range(4)
SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>")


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
