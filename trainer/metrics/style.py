"""What the scores miss: how long captions are, and whether they stop in mid-phrase."""

from collections.abc import Sequence

from data_shards.tokenizers.words import space_out
from trainer.metrics.tokenization import tokenize

_WORDS = "a an the in for at of with before after on upon near to is are am"
BAD_ENDINGS = frozenset(_WORDS.split())


def style_of(captions: Sequence[str]) -> dict[str, float]:
    sentences = [tokenize(space_out(caption)) for caption in captions]
    bad = sum(words[-1] in BAD_ENDINGS for words in sentences if words)
    return {
        "length": sum(map(len, sentences)) / len(sentences),
        "bad_endings": bad / len(sentences),
    }
