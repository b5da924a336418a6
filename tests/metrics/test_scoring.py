import random

import pytest
from pycocoevalcap.cider.cider import Cider

from paracap.data_shards.common.errors import UserError
from paracap.trainer.metrics import ngrams
from paracap.trainer.metrics.scoring import image_statistics, score_captions
from tests.metrics.oracle import (
    coco_captions,
    flickr8k_captions,
    needs_java,
    official_arguments,
    official_scores,
    official_tokenization,
)


def random_corpus(seed):
    rng = random.Random(seed)
    words = [f"w{number}" for number in range(rng.choice([2, 5, 30]))]
    longest = rng.choice([3, 12, 90])

    def caption():
        return " ".join(rng.choices(words, k=rng.randint(0, longest)))

    images = range(rng.randint(2, 20))
    references = [[caption() for _ in range(rng.randint(1, 6))] for _ in images]
    return [caption() for _ in images], references


def assert_equal_from_raw_text(candidates, references):
    tokenized = [text for [text] in official_tokenization([[text] for text in candidates])]
    expected = official_scores(tokenized, official_tokenization(references))
    assert score_captions(candidates, references).values == pytest.approx(expected, abs=1e-12)


def test_known_values_and_their_order():
    scores = score_captions(
        ["a dog runs on a", "a man on a bike", "two cats on a couch"],
        [
            ["a dog runs on the grass", "a brown dog is running"],
            ["a man rides a red bike", "a person on a bicycle"],
            ["two cats sleep on a sofa", "cats lying on a couch"],
        ],
    )
    assert list(scores.values) == ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
    assert list(scores.values.values()) == pytest.approx(
        [0.9333333332, 0.7888106376, 0.5919360011, 0.4311895758, 0.7436950147, 2.5011147156],
        abs=1e-9,
    )
    assert {type(value) for value in scores.values.values()} == {float}
    assert scores.missing == {}


@pytest.mark.parametrize("seed", range(30))
def test_random_corpora_equal_pycocoevalcap(seed, monkeypatch):
    monkeypatch.setattr(ngrams, "IMAGES_AT_ONCE", 7)
    corpus = random_corpus(seed)
    assert score_captions(*corpus).values == pytest.approx(official_scores(*corpus), abs=1e-12)


@pytest.mark.parametrize(
    "corpus",
    [
        pytest.param((["", "a cat"], [["a dog"], ["a cat"]]), id="one empty candidate"),
        pytest.param((["", ""], [["a dog"], ["a cat"]]), id="only empty candidates"),
        pytest.param((["", "cat"], [["", "dog"], ["cat", ""]]), id="empty references"),
        pytest.param((["dog", "cat"], [["dog"], ["cat"]]), id="no bigram"),
        pytest.param((["x y", "z"], [["a dog"], ["a cat"]]), id="no match"),
        pytest.param((["a b c", "d"], [["a b c d", "a b"], ["d"]]), id="equally close lengths"),
        pytest.param((["b b b b", "a"], [["b b", "b c"], ["a"]]), id="clipping"),
    ],
)
def test_edge_cases_equal_pycocoevalcap(corpus):
    assert score_captions(*corpus).values == pytest.approx(official_scores(*corpus), abs=1e-12)


def test_one_image_has_no_cider_and_pycocoevalcaps_other_scores():
    corpus = ["a dog"], [["a dog"]]
    scores, expected = score_captions(*corpus), official_scores(*corpus)
    assert expected.pop("CIDEr") == 0  # For a perfect caption.
    assert scores.values == pytest.approx(expected, abs=1e-12)
    assert "two or more" in scores.missing["CIDEr"]


def test_a_corpus_without_any_word_scores_no_cider():
    assert score_captions(["", ""], [["."], ["!"]]).values["CIDEr"] == 0


def test_cider_of_each_image():
    corpus = random_corpus(5)
    _, expected = Cider().compute_score(*official_arguments(*corpus))
    assert expected.max() > 0
    assert image_statistics(*corpus, False)[:, -1] == pytest.approx(expected, abs=1e-12)


@needs_java
def test_tokens_that_depend_on_their_neighbours_equal_pycocoevalcap():
    assert_equal_from_raw_text(
        ["1 1/2 cups of vitamin C.", "the letter B.", "", "A dog (brown)."],
        [["1/2 cups of vitamin C.", "A cup, 1 1/2 full"], ["Letter B.", "a B"], ["!"], ["A dog."]],
    )


@needs_java
@pytest.mark.parametrize("load", [flickr8k_captions, coco_captions])
def test_real_captions_equal_pycocoevalcap(reference_data, load):
    groups = load(reference_data)[:1000]
    assert_equal_from_raw_text([group[0] for group in groups], [group[1:] for group in groups])


@pytest.mark.parametrize(
    ("candidates", "references", "message"),
    [
        ([], [], "no captions"),
        (["a", "b"], [["a"]], "2 captions to score but references for 1"),
        (["a", "b"], [["a"], []], "index 1"),
        (["a"], ["a dog"], "needs a list"),
    ],
)
def test_bad_input_is_explained(candidates, references, message):
    with pytest.raises(UserError, match=message):
        score_captions(candidates, references)
