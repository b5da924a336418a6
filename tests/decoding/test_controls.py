"""The controls hold for the text, whichever way a model spells it and whatever the search."""

import re
from collections import Counter
from itertools import pairwise, product

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import Normalizer
from paracap.trainer.artifacts.model_folder import load_model
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.inference.generation import from_regions, from_sentences, require_sentences
from paracap.trainer.text import train_tokenizer
from tests.decoding.test_search import IMAGES, THREE_WORDS, lively_model, slow_scorer, total

SEARCHES = [{"beam": 1}, {"n_best": 3}, {"sample": True, "n_best": 3, "seed": 0}]


def trained(network):
    return ModelInfo(network.spec, {}, Decoding(3, 1.0, 4), (), (), None, {}).with_network(network)


def written(model, images=IMAGES, **options):
    found = from_regions([model], ([one] for one in images), model.decoding.changed(**options))
    return [one.text for some in found for one in require_sentences(some, "it")]


def test_a_wide_beam_finds_the_best_sentences_that_are_allowed():
    network = lively_model(tokenizer=THREE_WORDS)
    score, allowed = slow_scorer(network, IMAGES[0]), []
    for ids in (list(ids) for size in (3, 4, 5) for ids in product((4, 5, 6), repeat=size)):
        pairs, text = list(pairwise(ids)), THREE_WORDS.decode(ids)
        if ids[0] == 5 and len(set(pairs)) == len(pairs) and "w0 w2" not in text:
            allowed.append((total(score, ids) / (len(ids) + 1), text))
    controls = {"prefix": "w1", "min_length": 3, "no_repeat": 2, "ban": "W0  w2", "max_length": 5}
    found = written(trained(network), IMAGES[:1], beam=200, n_best=8, **controls)
    assert found == [text for _, text in sorted(allowed, reverse=True)[:8]]


def test_samples_follow_the_shares_of_the_allowed_words():
    network = lively_model(tokenizer=THREE_WORDS)
    network.decoder.softmax.weight.data /= 10
    options = {"sample": True, "seed": 0, "n_best": 1000, "max_length": 1, "ban": ["w1"]}
    counts = Counter(written(trained(network), IMAGES[:1], **options))
    expected = slow_scorer(network, IMAGES[0])([])[0, [4, 6]].softmax(0)
    assert counts.keys() == {"w0", "w2"}
    assert counts["w0"] / 1000 == pytest.approx(expected[0].item(), abs=0.05)


@pytest.mark.parametrize("search", SEARCHES)
def test_no_spelling_in_pieces_gets_past_them(search):
    tokenizer = train_tokenizer("bpe", ["ab Ab b a ba. b"] * 3, Normalizer(), 1, 275)
    network = lively_model(tokenizer=tokenizer)
    network.decoder.softmax.bias.data[4:260] = -99  # The bytes.
    model, pattern = trained(network), re.compile(r"\b(ab|b)\b", re.IGNORECASE)
    assert any(map(pattern.search, written(model, max_length=12, **search)))
    for text in written(model, max_length=12, ban=["ab", "B"], prefix="ba", **search):
        assert re.match(r"ba\b", text) and not pattern.search(text)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_pretrained_model_obeys_them(search, vision_language_model):
    model, search = (
        load_model(vision_language_model("idefics3"), "cpu"),
        search | {"max_length": 40},
    )
    source = [model.tokenizer.encode("a dog")]
    (free,) = from_sentences(model, source, model.decoding.changed(prefix="A red", **search))
    word = re.findall(r"\w+", free[0].text)[2]
    (found,) = from_sentences(
        model, source, model.decoding.changed(prefix="A red", ban=word, **search)
    )
    assert all(one.text.startswith("A red") for one in free + found)
    assert all(word not in re.findall(r"\w+", one.text) for one in found)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({"min_length": 9, "max_length": 8}, "min_length is 9 words"),
        ({"min_length": 4, "no_repeat": 1}, "No sentence for it"),
        ({"ban": ["w0", "w1", "w2"]}, "No sentence for it"),
        ({"prefix": "w0 cat"}, "cannot write 'cat'"),
        ({"prefix": "w0 w1", "ban": "w1"}, "holds 'w1', which is banned"),
        ({"prefix": "w0 w0", "no_repeat": 1}, "repeats itself"),
        ({"prefix": "w0 w0", "max_length": 1}, "has 2 tokens"),
        ({"ban": [" "]}, "a word or a phrase"),
        ({"ban": 5}, "a word or a phrase"),
        ({"prefix": "caf\udce9"}, "valid text"),
        ({"min_length": 5, "max_length": 4}, "min_length is 5 words"),
    ],
)
def test_controls_that_no_sentence_can_meet_get_a_message(search, controls, message):
    with pytest.raises(UserError, match=message):
        written(trained(lively_model(tokenizer=THREE_WORDS)), IMAGES[:2], **search, **controls)
