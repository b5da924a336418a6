import random
from collections import Counter

from paracap.trainer.metrics.ngrams import count_ngrams, distinct_ngrams, hash_word


def tuples(sentence, order):
    return Counter(zip(*(sentence[start:] for start in range(order)), strict=False))


def test_counts_equal_those_of_tuples():
    rng, vocabulary = random.Random(0), list(map(hash_word, ["a", "b", "犬", "\ud800"]))

    def sentences(count):
        return [rng.choices(vocabulary, k=rng.randint(0, 12)) for _ in range(count)]

    candidates = [sentences(2) for _ in range(20)]
    references = [sentences(rng.randint(1, 3)) for _ in range(20)]
    counts, distinct = count_ngrams(candidates, references), 0
    for image, (made, true) in enumerate(zip(candidates, references, strict=True)):
        for order in range(1, 5):
            columns = [tuples(sentence, order) for sentence in (*made, *true, [], [])[:5]]
            expected = [[column[ngram] for column in columns] for ngram in set().union(*columns)]
            rows = counts.groups == 4 * image + order - 1
            found = zip(counts.candidates[rows], counts.references[rows], strict=True)
            assert sorted([*left, *right] for left, right in found) == sorted(expected)
            distinct += len(set().union(*columns[2:]))
    assert len(distinct_ngrams(references)) == distinct
