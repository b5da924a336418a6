"""Scores and the reward see the same words, whatever the script and however it was typed."""

import unicodedata

import pytest

from paracap.data_shards.common.normalization import Normalizer, for_scoring
from paracap.trainer.metrics.ngrams import hash_word
from paracap.trainer.metrics.reward import hashed_words
from paracap.trainer.metrics.scoring import score_captions
from paracap.trainer.metrics.segmentation import warn_of_segmentation
from paracap.trainer.metrics.tokenization import tokenize


def words(text):
    return tokenize(for_scoring(text))


def test_scripts_without_spaces_score_as_their_characters():
    made, true = ["一只狗在跑", "两只猫在睡觉"], [["一只狗在草地上跑"], ["两只猫在沙发上睡觉"]]
    assert score_captions(made, true, by_character=False).values["CIDEr"] == 0
    spaced = [" ".join(text) for text in made], [[" ".join(text)] for (text,) in true]
    assert score_captions(made, true).values == score_captions(*spaced, by_character=False).values
    assert score_captions(made, true).values["CIDEr"] > 3


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("একটি ছোট বাক্স কোণে আছে।", "একটি ছোট বাক্স কোণে আছে"),
        ("एक गेंद कमरे में है |", "एक गेंद कमरे में है"),
        ("كلب يجري، هنا؟", "كلب يجري هنا"),
        ("ﻛﻠﺐ ہے۔", "كلب ہے"),
        ("「ﾊﾞｽ」が２台（赤）、走る。", "バ ス が 2 台 赤 走 る"),
        ("개가 달린다!", "개가 달린다"),
        ("Շունը վազում է։", "շունը վազում է"),
        ("ውሻ፡ይሮጣል።", "ውሻ ይሮጣል"),
        ("«Собака» (рыжая) бежит — ёж спит.", "собака рыжая бежит ёж спит"),
        ("¿Un niño corre? ¡Sí!", "un niño corre sí"),
        ("Ein „Café“ für Hunde", "ein café für hunde"),
        ("Một quả bóng màu đỏ.", "một quả bóng màu đỏ"),
        ("ನಾಯಿ ಓಡುತ್ತಿದೆ.", "ನಾಯಿ ಓಡುತ್ತಿದೆ"),
        ("បាល់។", "បា ល់"),
    ],
)
def test_forms_and_punctuation_make_no_difference(typed, plain):
    forms = [unicodedata.normalize(form, typed) for form in ("NFC", "NFD", "NFKC", "NFKD")]
    trained_on = Normalizer(lowercase=True, strip_punctuation=True)(typed)
    for text in (typed, *forms, trained_on):
        assert words(text) == unicodedata.normalize("NFC", plain).split()
        assert hashed_words(text, ended=False) == list(map(hash_word, words(text)))


@pytest.mark.parametrize(
    "text",
    ["It\u2019s \u201cfine\u201d (½ off)\u2026", "A café (5°C, 3 m²) with the sign π™ ♥\ufe0f"],
)
def test_english_keeps_the_tokens_of_pycocoevalcap(text):
    assert words(text) == tokenize(text)


PLAIN = ["a skateboard near the sidewalk", "two skateboards on a sidewalk outside"]


@pytest.mark.parametrize(
    ("made", "warning"),
    [
        (["a skateboard near_the sidewalk", "two skateboards"], "join words with underscores"),
        (["a skate@@ board", "two skateboards"], "mark pieces of words"),
        (["a skate board near the side walk", "two skate boards out side"], "split words"),
        (["a skate board near the sidewalk", "two skateboards outside"], None),
    ],
)
def test_other_segmentation_on_either_side_gets_a_warning(caplog, made, warning):
    warn_of_segmentation(made, [[text] for text in PLAIN], True)
    warn_of_segmentation(PLAIN, [[text] for text in made], True)
    warn_of_segmentation(made, [[text] for text in made], True)
    sides = [f"The results {warning}", f"The references {warning}"] if warning else []
    assert len(caplog.messages) == len(sides)
    assert all(map(str.startswith, caplog.messages, sides))
