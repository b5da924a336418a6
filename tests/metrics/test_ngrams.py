import random
from collections import Counter

import numpy as np

from paracap.trainer.metrics.ngrams import count_ngrams, number_tokens


def test_counts_equal_those_of_tuples():
    rng = random.Random(0)
    vocabulary = [0, 1, 2, 250_000, 2**31]
    sentences = [rng.choices(vocabulary, k=rng.randint(0, 12)) for _ in range(60)]
    tokens = np.array([token for sentence in sentences for token in sentence])
    orders = count_ngrams(tokens, np.array([len(sentence) for sentence in sentences]))

    assert len(orders) == 4
    for order, counts in enumerate(orders, start=1):
        expected = Counter(
            (index, tuple(sentence[start : start + order]))
            for index, sentence in enumerate(sentences)
            for start in range(len(sentence) - order + 1)
        )
        # Ids rise with the n-grams' own order, which lets the test read them back.
        names = dict(zip(np.unique(counts.ngram), sorted({g for _, g in expected}), strict=True))
        rows = zip(counts.sentence, counts.ngram, counts.count, strict=True)
        assert {(index, names[ngram]): count for index, ngram, count in rows} == expected


def test_words_and_ids_are_numbered_alike():
    for sentences in ([["a", "dog"], [], ["a"]], [[70, 5], [], [70]]):
        tokens, lengths = number_tokens(sentences)
        assert (tokens.tolist(), lengths.tolist()) == ([0, 1, 0], [2, 0, 1])
