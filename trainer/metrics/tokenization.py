"""Splitting captions into the tokens that pycocoevalcap scores, without Java."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from paracap.trainer.metrics.ngrams import hash_word
from paracap.trainer.metrics.treebank import ABBREVIATIONS, FUSED_WORDS, treebank_tokens

# pycocoevalcap also lists -LRB- and its kin, but in capitals and after lower-casing: they stay.
_DISCARDED = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
LINE_BREAK = re.compile("[\n\r\x0b\x0c\x85\u2028\u2029]")
# Wherever a rule may look across a space: "1 1/2", "no. 5", "<a b>", "vitamin C. The".
_CROSSES_SPACE = re.compile(r"[\d).]\s\d|<|\.(?<=[A-Za-z]\.)(?<![A-Za-z]{2}\.)")
_USUAL_NEXT_CAPTION = "A "


def tokenize(text: str) -> list[str]:
    """Return a caption's Penn Treebank tokens, lower-cased and without punctuation.

    A token such as "1 1/2" holds a no-break space in place of its space.
    """
    return _tokenize_before(text, _USUAL_NEXT_CAPTION)


def tokenize_captions(captions: Sequence[str]) -> list[list[str]]:
    """Tokenize captions as the lines of one file, which is what pycocoevalcap does.

    Unlike in `tokenize`, a final "C." keeps its period unless the next line opens a sentence.
    """
    tokenized = []
    next_line = ""
    for caption in reversed(captions):
        tokenized.append(_tokenize_before(caption, next_line))
        next_line = caption + "\n" if caption.strip() else "\n" + next_line.lstrip()
    return tokenized[::-1]


def forget_words() -> None:
    """Empty the caches of words, so that a benchmark can time a cold start."""
    _tokenize_word.cache_clear()
    hash_word.cache_clear()


def _tokenize_before(text: str, next_line: str) -> list[str]:
    if not text.isprintable():
        text = LINE_BREAK.sub(" ", text)
    if _CROSSES_SPACE.search(text) or (next_line[:1].isdigit() and text.endswith(".")):
        return _without_punctuation(treebank_tokens(text, "\n" + next_line))
    return list(chain.from_iterable(map(_tokenize_word, text.split(" "))))


@lru_cache(maxsize=1 << 16)
def _tokenize_word(word: str) -> tuple[str, ...]:
    stem = (word[:-1] if word.endswith((".", ",")) else word).lower()
    is_plain = word.isascii() and stem.isalpha()
    if is_plain and stem not in ABBREVIATIONS and stem not in FUSED_WORDS:
        return (stem,)
    return tuple(_without_punctuation(treebank_tokens(word, " ")))


def _without_punctuation(tokens: list[str]) -> list[str]:
    return [token for token in tokens if token not in _DISCARDED]
