"""Subwords from sentencepiece. Unseen characters become bytes, so nothing is ever unknown."""

import io
import logging
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain

import sentencepiece

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import Normalizer, split_words
from paracap.trainer.text.tokenizer import (
    BOS,
    EOS,
    PAD,
    SPECIAL_IDS,
    UNK,
    EncodedWords,
    OwnSpecialIds,
)

log = logging.getLogger(__name__)

MOST_TRAINING_SENTENCES = 2_000_000
_FIXED_PIECES = 256 + len(SPECIAL_IDS)  # The bytes, and the special tokens.
_SPACE_MARK = "\u2581"  # sentencepiece's stand-in for a space


class PieceTokenizer(OwnSpecialIds):
    def __init__(self, kind: str, model: bytes, normalize: Normalizer) -> None:
        self.kind, self.normalize, self._model = kind, normalize, model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._literal_mark = [
            self._pieces.piece_to_id(f"<0x{b:02X}>") for b in _SPACE_MARK.encode()
        ]

    @classmethod
    def train(
        cls, kind: str, sentences: Iterable[str], normalize: Normalizer, size: int
    ) -> "PieceTokenizer":
        """`size` is an upper limit: a small corpus has fewer pieces to offer."""
        model, texts = io.BytesIO(), [" " + normalize(sentence) for sentence in sentences]
        if size < _FIXED_PIECES + (characters := len(set(chain.from_iterable(texts)))):
            size = _FIXED_PIECES + 2 * characters
            log.info(
                f"The text has {characters:,} different characters, so it gets {size:,} pieces."
            )
        sentencepiece.set_random_generator_seed(0)
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts),
                model_writer=model,
                model_type=kind,
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                normalization_rule_name="identity",
                add_dummy_prefix=False,
                remove_extra_whitespaces=False,
                input_sentence_size=MOST_TRAINING_SENTENCES,
                max_sentence_length=1 << 20,
                num_threads=1,  # The pieces would depend on the machine otherwise.
                minloglevel=2,
                pad_id=PAD,
                bos_id=BOS,
                eos_id=EOS,
                unk_id=UNK,
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"Cannot train a {kind} tokenizer of {size} pieces: {error}. Change tokenizer.size."
            ) from None
        return cls(kind, model.getvalue(), normalize)

    def to_bytes(self) -> bytes:
        return self._model

    def __len__(self) -> int:
        return int(self._pieces.get_piece_size())

    def encode(self, text: str) -> list[int]:
        if not (text := self.normalize(text)):
            return []
        first, *others = (" " + text).split(_SPACE_MARK)
        ids: list[int] = self._pieces.encode(first)
        for part in others:
            ids += self._literal_mark + self._pieces.encode(part)
        return ids

    @cached_property
    def _byte_counts(self) -> list[int]:
        pieces = self._pieces
        return [
            1
            if pieces.is_byte(n)
            else len(pieces.id_to_piece(n).replace(_SPACE_MARK, " ").encode())
            for n in range(len(self))
        ]

    def encode_words(self, text: str) -> EncodedWords:
        """A piece belongs to the word in which it ends."""
        words, ids = split_words(self.normalize(text)), self.encode(text)
        word_ends = list(accumulate(len(word.encode()) for word in words))
        piece_ends = accumulate(self._byte_counts[number] for number in ids)
        owners = [bisect_left(word_ends, end) for end in piece_ends]
        return EncodedWords([word.lstrip() for word in words], ids, owners)

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._pieces.decode(list(ids)).split())
