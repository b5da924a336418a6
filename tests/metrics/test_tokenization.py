import random
from itertools import chain

import pytest

from paracap.trainer.metrics.tokenization import (
    _without_punctuation,
    tokenize,
    tokenize_captions,
)
from paracap.trainer.metrics.treebank import treebank_tokens
from tests.metrics.oracle import coco_captions, flickr8k_captions, needs_java, official_tokenization

AWKWARD_CAPTIONS = [
    "",
    "...",
    "He cannot, won't and ain't gonna; they're the dogs' toys, I'd say",
    "It\u2019s \u201cfine\u201d \u2014 isn\u2019t it\u2026 \xabyes\xbb",
    "Rock 'n' roll at five o'clock in the '90s, ma'am",
    "Mr. Lee of St. Mary's Ave. in Washington D.C.",
    "No. 5 says no. Then etc., a dog., a cat.The end",
    "A sign with the letter B.",
    "",
    "A sign with the letter C.",
    "two signs that say no.",
    "5 signs",
    "1 1/2 cups, ½ off, 10:30am, 1,000-year, $5 £6 €7 5% #1 5'6\" 12/25/2020",
    "Call (555) 123-4567 or see www.example.com/a, me@example.org, 1.jpg",
    "AT&T b&w &amp; a/b w/ [x] {y} <unk> <a b> :) ?! ** a_b a--b |||",
    "Собака бежит, по ТРАВЕ.",
    "一只狗在跑。犬が走る 개가 달린다.",
    "كَلْب يجري، هنا؟",
    "कुत्ता दौड़ता है। நாய் ஓடுகிறது สุนัขวิ่ง",
    "ΟΔΟΣ İstanbul Straße café-au-lait cafe\u0301",
    "a 🐶 dog\twith\xa0a soft\xadhyphen ♥ 5°C m²",
]


def random_captions(count):
    rng = random.Random(0)
    words = "dog Cat a A The I s t n 5 12 3.5 1/2 2010 st no etc US é can't it's Mr cannot"
    pieces = [*words.split(), *(" " * 12), *"..,,''--\"/()&:;!?#$%*+=\u2019"]
    return ["".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(count)]


def disagreements(captions, tokenized, expected):
    rows = zip(captions, map(" ".join, tokenized), expected, strict=True)
    return [(caption, ours, theirs) for caption, ours, theirs in rows if ours != theirs]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A man's dog (brown) can't run.", "a man 's dog -lrb- brown -rrb- ca n't run"),
        (
            'A "STOP" sign, black-and-white; 3.5 ft/sec & more...',
            "a stop sign black-and-white 3.5 ft/sec & more",
        ),
        ("Собака бежит.", "собака бежит"),
        ("कुत्ता दौड़ता, 一只狗, كَلْب, Café", "कुत्ता दौड़ता 一只狗 كَلْب café"),
        ("a rare \U00020000 letter", "a rare \U00020000 letter"),
        ("the letter C.", "the letter c"),
        (" . ", ""),
    ],
)
def test_known_tokens(text, expected):
    assert tokenize(text) == expected.split()


@pytest.mark.parametrize("line_break", "\n\r\x0b\x0c\x85\u2028\u2029")
def test_a_line_break_is_a_space(line_break):
    assert tokenize_captions([f"a{line_break}dog", "a cat"]) == [["a", "dog"], ["a", "cat"]]


def test_a_long_word_of_letters_that_are_also_marks_does_not_hang():
    word = "\u0e32" * 200
    assert tokenize(word) == [word]


def test_fast_path_equals_the_rules():
    for text in AWKWARD_CAPTIONS + random_captions(5000):
        assert tokenize(text) == _without_punctuation(treebank_tokens(text, "\nA ")), text


@needs_java
def test_awkward_and_random_captions_equal_pycocoevalcap():
    captions = [*AWKWARD_CAPTIONS, *random_captions(5000), "the end"]
    [expected] = official_tokenization([captions])
    assert disagreements(captions, tokenize_captions(captions), expected) == []


@needs_java
@pytest.mark.parametrize("load", [flickr8k_captions, coco_captions])
def test_agreement_on_real_captions(reference_data, load):
    captions = list(chain.from_iterable(load(reference_data)))
    [expected] = official_tokenization([captions])
    in_order = disagreements(captions, tokenize_captions(captions), expected)
    alone = disagreements(captions, map(tokenize, captions), expected)
    print(f"{load.__name__}: of {len(captions)}, {len(in_order)} differ, {len(alone)} if alone")
    assert in_order == []
    assert len(alone) <= len(captions) / 1000, alone
