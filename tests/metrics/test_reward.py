import random

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from paracap.data_shards.common.normalization import for_scoring
from paracap.trainer.metrics import ngrams
from paracap.trainer.metrics.reward import hashed_words, reward, training_frequencies
from paracap.trainer.metrics.tokenization import tokenize


def hashed(groups, ended=True):
    return [[hashed_words(text, ended) for text in texts] for texts in groups]


@pytest.mark.parametrize("seed", range(5))
def test_a_batch_earns_pycocoevalcaps_scores_with_the_whole_sets_frequencies(seed, monkeypatch):
    monkeypatch.setattr(ngrams, "IMAGES_AT_ONCE", 7)
    chance = random.Random(seed)

    def sentences(count):
        return [" ".join(chance.choices("abcdef", k=chance.randint(1, 9))) for _ in range(count)]

    references = [sentences(chance.randint(1, 6)) for _ in range(30)]
    candidates = [[*sentences(2), texts[0]] for texts in references]
    batch = slice(4, 13)
    arguments = (
        hashed(candidates[batch]),
        hashed(references[batch]),
        training_frequencies(references),
    )
    cider, with_bleu = reward(*arguments), reward(*arguments, bleu_weight=0.5)
    true = {image: [f"{text} end" for text in texts] for image, texts in enumerate(references)}
    for column in range(3):
        made = {image: [f"{texts[column]} end"] for image, texts in enumerate(candidates)}
        np.testing.assert_allclose(
            cider[:, column], Cider().compute_score(true, made)[1][batch], atol=1e-9
        )
        bleu = Bleu(4).compute_score(true, made, verbose=0)[1][3][batch]
        np.testing.assert_allclose(2 * (with_bleu - cider)[:, column], bleu, atol=1e-9)


def test_the_end_mark_makes_a_broken_ending_cost():
    references = [["a dog plays with a ball", "a dog plays"], ["two cats sleep"], ["one bird"]]
    made = [[hashed_words("a dog plays"), hashed_words("a dog plays", ended=False)]]
    ((ended, unended),) = reward(made, hashed(references[:1]), training_frequencies(references))
    assert ended > unended


def test_the_short_cut_by_word_gives_the_sentences_tokens():
    chance = random.Random(0)
    words = ["a", "C", "C.", "The", "dog.", "no.", "Mr.", "cannot", "red,", ".", ",", "", "5", "犬"]
    for _ in range(3000):
        text = " ".join(chance.choices(words, k=3))
        assert hashed_words(text, False) == list(
            map(ngrams.hash_word, tokenize(for_scoring(text)))
        ), text


def test_a_batch_that_matches_nothing_earns_nothing():
    references = [["a dog"], ["two cats"]]
    made = hashed([["bird", ""], ["fish", "..."]], ended=False)
    assert not reward(made, hashed(references), training_frequencies(references)).any()
