from paracap.trainer.metrics.scoring import score_captions


def test_scripts_without_spaces_score_as_their_characters(caplog):
    made, true = ["一只狗在跑", "两只猫在睡觉"], [["一只狗在草地上跑"], ["两只猫在沙发上睡觉"]]
    assert score_captions(made, true).values["CIDEr"] == 0
    assert "--by-character" in caplog.text
    spaced = score_captions([" ".join(text) for text in made], [[" ".join(t)] for (t,) in true])
    assert score_captions(made, true, by_character=True).values == spaced.values
    assert spaced.values["CIDEr"] > 3
