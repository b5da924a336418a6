from paracap.trainer.metrics.style import novel_share, style_of


def test_length_bad_endings_and_vocabulary():
    found = style_of(["A dog with a.", "a dog", "", "one is"])
    assert found == {"length": 2, "bad_endings": 0.5, "vocabulary": 5}


def test_a_copy_is_not_novel_in_any_case_or_punctuation():
    made = ["A dog on a", "a dog runs.", "a dog runs"]
    assert novel_share(made, ["a cat", "A dog runs ."]) == 1 / 3
