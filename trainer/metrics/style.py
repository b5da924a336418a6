"""Statistics that the scores miss: length, broken endings, vocabulary and novelty."""

from collections.abc import Iterable, Sequence

from paracap.data_shards.common.normalization import Normalizer, for_scoring
from paracap.trainer.metrics.tokenization import tokenize

_WORDS = "a an the in for at of with before after on upon near to is are am"
BAD_ENDINGS = frozenset(_WORDS.split())


def style_of(captions: Sequence[str]) -> dict[str, float]:
    sentences = [tokenize(for_scoring(caption)) for caption in captions]
    bad = sum(words[-1] in BAD_ENDINGS for words in sentences if words)
    return {
        "length": sum(map(len, sentences)) / len(sentences),
        "bad_endings": bad / len(sentences),
        "vocabulary": len({word for words in sentences for word in words}),
    }


def novel_share(captions: Sequence[str], training: Iterable[str]) -> float:
    """Return the share of captions that copy no training caption, case and punctuation aside."""
    plain = Normalizer(lowercase=True, strip_punctuation=True)
    made = list(map(plain, captions))
    novel = set(made).difference(map(plain, training))
    return sum(caption in novel for caption in made) / len(made)
