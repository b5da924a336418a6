"""What all tokenizers share: their protocol and their special ids."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from paracap.data_shards.common.normalization import Normalizer

PAD, BOS, EOS, UNK = SPECIAL_IDS = range(4)
SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>")
PRETRAINED = "pretrained"  # The kind of a tokenizer that comes with a model.


class OwnSpecialIds:
    """The special ids of the tokenizers that Paracap trains itself."""

    start_id: int = BOS
    end_id: int = EOS
    unknown_id: int | None = UNK
    banned_ids: tuple[int, ...] = (PAD, BOS, UNK)


class EncodedWords(NamedTuple):
    words: list[str]
    ids: list[int]
    owners: list[int]  # For each id, the number of its word.


class Tokenizer(Protocol):
    """`decode(encode(text)) == normalize(text)`, for all text that the vocabulary covers."""

    kind: str
    normalize: Normalizer
    start_id: int  # The decoder's first input.
    end_id: int
    unknown_id: int | None  # None if it can spell any text.
    banned_ids: tuple[int, ...]  # No generated sentence holds these.

    def __len__(self) -> int: ...

    def encode(self, text: str) -> list[int]:
        """Return the ids of a text, without the start and end marks."""

    def encode_words(self, text: str) -> EncodedWords:
        """Return the same ids as `encode`, with the words that they spell."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def to_bytes(self) -> bytes: ...
