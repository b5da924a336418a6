"""What a user asks of each sentence: its start, its least length, and what it may not say.

They are checked on the decoded text, so they hold however a tokenizer spells a word.
"""

import regex
import torch
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import Normalizer, space_out
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.text.tokenizer import Tokenizer

LONGEST_SENTENCE = 30  # In words. A greater least length may be made up of several sentences.
_FULL_STOPS = tuple(".!?\u3002\u0964")
_WORD = regex.compile(r"\w")
_FOLD, _PLAIN = Normalizer(lowercase=True), Normalizer(lowercase=True, strip_punctuation=True)


def _folded(text: str) -> str:
    return _FOLD(space_out(text))


def _as_whole_words(phrase: str) -> str:
    start, end = (r"\b" if _WORD.match(edge) else "" for edge in (phrase[0], phrase[-1]))
    return start + regex.escape(phrase) + end


class Controls:
    def __init__(self, decoding: Decoding, tokenizer: Tokenizer) -> None:
        self._decoding, self._tokenizer = decoding, tokenizer
        phrases = [_as_whole_words(_folded(phrase)) for phrase in decoding.ban]
        self._banned = regex.compile("|".join(phrases) or "(*F)")
        self.prefix = tokenizer.encode(decoding.prefix)
        self._check_prefix(start := _folded(tokenizer.decode(self.prefix)))
        self._start = regex.compile(_as_whole_words(start) if start else "")

    def _check_prefix(self, start: str) -> None:
        decoding, tokenizer = self._decoding, self._tokenizer
        if decoding.prefix and not self.prefix:
            raise UserError("The prefix has no words that this model writes. Give it some.")
        for word in decoding.prefix.split():
            if tokenizer.unknown_id in tokenizer.encode(word):
                raise UserError(f"The model cannot write '{word}'. Choose another prefix.")
        if len(self.prefix) > decoding.max_length:
            raise UserError(
                f"The prefix has {len(self.prefix):,} tokens, and max_length is "
                f"{decoding.max_length:,}. Raise that."
            )
        if found := self._banned.search(start):
            raise UserError(f"The prefix holds '{found[0]}', which is banned. Change one of them.")
        if self._repeats(_PLAIN(start).split()):
            raise UserError("The prefix repeats itself, which no_repeat forbids. Change one.")

    def veto(self, log_p: Tensor, written: Tensor, rows: Tensor, tokens: Tensor) -> bool:
        """Rule out in `log_p` those of `tokens` that their `rows` may not write next.

        `written` is [rows of `log_p`, length]. The result says whether any was ruled out.
        """
        possible = log_p[rows, tokens].isfinite()
        rows, tokens = rows[possible], tokens[possible]
        pairs = zip(written[rows].tolist(), tokens.tolist(), strict=True)
        refused = [number for number, pair in enumerate(pairs) if not self._allows(*pair)]
        log_p[rows[refused], tokens[refused]] = -torch.inf
        return bool(refused)

    def _allows(self, written: list[int], token: int) -> bool:
        if len(written) < len(self.prefix):
            return True
        ends, least = token == self._tokenizer.end_id, self._decoding.min_length
        text = _folded(self._tokenizer.decode(written if ends else [*written, token]))
        words = _PLAIN(text).split()
        # After an early full stop, a model that knows only single sentences could only babble.
        stops = least <= LONGEST_SENTENCE and text.endswith(_FULL_STOPS)
        if len(words) < least and (ends or stops):
            return False
        is_clean = not (self._banned.search(text) or self._repeats(words))
        return is_clean and bool(self._start.match(text))

    def _repeats(self, words: list[str]) -> bool:
        size = self._decoding.no_repeat
        runs = [tuple(words[at : at + size]) for at in range(len(words) - size + 1) if size]
        return len(set(runs)) < len(runs)
