import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import Normalizer
from paracap.trainer.text import load_tokenizer, save_tokenizer, train_tokenizer
from paracap.trainer.text.tokenizer import UNK

KINDS = ["word", "unigram", "bpe"]
SENTENCES = [
    "A man's dog (brown) can't run, 3.5 ft/sec.",
    "Собака бежит по траве!",
    "犬が草の上を走っている。",
    "一只狗在草地上跑",
    "สุนัขวิ่งบนหญ้า",
    "كلب يركض على العشب",
    "कुत्ता घास पर दौड़ रहा है।",
    "개가 잔디 위를 달린다",
    "Ένας σκύλος, Straße, İstanbul, café",
    "سگ می\u200cدود",
    "👩\u200d👩\u200d👧 at the 🏖️ <unk> </s> \u2581x",
]
AS_IT_IS, AS_THE_PAPERS = Normalizer(), Normalizer(lowercase=True, strip_punctuation=True)


def trained(kind, sentences=SENTENCES, normalize=AS_IT_IS, min_count=1, size=600):
    return train_tokenizer(kind, sentences, normalize, min_count, size)


@pytest.fixture(scope="module", params=KINDS[1:])
def english_pieces(request):
    return trained(request.param, ["a dog runs on the grass"] * 5)


@pytest.mark.parametrize("kind", KINDS)
def test_every_script_survives_the_round_trip_and_a_save(kind, tmp_path):
    save_tokenizer(trained(kind), tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    assert [tokenizer.decode(tokenizer.encode(text)) for text in SENTENCES] == SENTENCES


@given(st.text())
@example("\u2581\u2581 a\u2581")
def test_pieces_carry_text_that_they_never_saw(english_pieces, text):
    ids = english_pieces.encode(text)
    assert UNK not in ids
    assert english_pieces.decode(ids) == AS_IT_IS(text)


@given(st.text(), st.sampled_from([AS_IT_IS, AS_THE_PAPERS]))
def test_words_carry_any_text_that_they_saw(text, normalize):
    tokenizer = trained("word", [text], normalize)
    assert tokenizer.decode(tokenizer.encode(text)) == normalize(text)


def test_the_papers_clean_up_keeps_letters_and_marks_within_words():
    assert AS_THE_PAPERS('A man\'s "T-shirt", 3.5 m.') == "a man's t-shirt 3.5 m"
    assert AS_IT_IS("A\xa0dog\x00\n") == "A dog"
    assert AS_THE_PAPERS("The dog 's ball .") == "the dog 's ball"
    assert AS_THE_PAPERS("कुत्ता दौड़ रहा है।") == "कुत्ता दौड़ रहा है"


def test_scripts_without_spaces_go_by_character():
    tokenizer = trained("word", ["一只狗在跑", "一只猫在睡"])
    assert tokenizer.decode(tokenizer.encode("一只猫在跑")) == "一只猫在跑"


def test_rare_words_become_unknown():
    tokenizer = trained("word", ["a dog", "a cat", "a dog"], min_count=2)
    assert tokenizer.decode(tokenizer.encode("a cat dog")) == "a <unk> dog"


def test_a_script_with_more_characters_than_pieces_gets_more():
    sentences = ["".join(map(chr, range(start, start + 20))) for start in range(0x4E00, 0x5000, 20)]
    tokenizer = trained("bpe", sentences, size=600)
    assert all(len(tokenizer.encode(text)) <= 21 for text in sentences)  # None is spelt in bytes.


@pytest.mark.parametrize(
    ("tokenised", "written"),
    [
        ("a dog runs .", "A dog runs."),
        (
            "the man 's dog , Rex , does n't run . he sits !",
            "The man's dog, Rex, doesn't run. He sits!",
        ),
        ('" stop " , says a sign ( in red ) .', '"Stop", says a sign (in red).'),
        ("a `` sale '' sign : 50 % off $ 3.50 .", 'A "sale" sign: 50% off $3.50.'),
        ("iPhone on a desk .", "iPhone on a desk."),
        ("éléphant dans l'eau .", "Éléphant dans l'eau."),
        *((text, text) for text in ("a dog", "Quel chien !", "om 8 uur 's avonds", "a .png file")),
    ],
)
def test_tokenised_text_is_joined_and_other_text_is_left(tokenised, written):
    assert Normalizer(detokenize=True)(tokenised) == written


def test_a_changed_vocabulary_is_refused(tmp_path):
    save_tokenizer(trained("word"), tmp_path)
    (tmp_path / "words.json").write_text('[" other"]')
    with pytest.raises(UserError, match=r"words\.json is missing or changed"):
        load_tokenizer(tmp_path)


@given(st.text("aB ,.3'"), st.sampled_from([AS_IT_IS, AS_THE_PAPERS]))
def test_the_short_cuts_for_plain_text_change_nothing(text, normalize):
    # A letter beyond ASCII takes the text the long way.
    assert normalize(text) == normalize(text + " é").removesuffix("é").strip()
    tokenizer = trained("word", ["a B aa a,a a3 é"], normalize)
    assert tokenizer.encode(text) == tokenizer.encode(text + " é")[:-1]
