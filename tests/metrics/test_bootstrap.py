import json

import numpy as np
import pytest
from scipy import stats

from paracap.data_shards.build.scenes import make_scene
from paracap.trainer.metrics.bootstrap import paired_bootstrap
from paracap.trainer.metrics.scoring import image_statistics, score_captions, scores_from_means


def test_the_interval_is_that_of_the_paired_differences():
    chance = np.random.default_rng(0)
    first = chance.normal(size=(400, 1))
    second = first + chance.normal(0.02, 0.1, size=(400, 1))
    found = paired_bootstrap(first, second, lambda means: {"mean": means[0]})["mean"]
    expected = stats.ttest_rel(second[:, 0], first[:, 0]).confidence_interval(0.95)
    assert (found.low, found.high) == pytest.approx(expected, abs=5e-4)
    assert found.difference == pytest.approx((second - first).mean())


def scene_captions(count, wrong_every):
    references = [make_scene(number).captions() for number in range(count)]
    made = [references[n - (n % wrong_every == 0)][0] for n in range(count)]
    return made, [texts[1:] for texts in references]


def test_a_resample_has_the_corpus_bleu_of_its_images():
    made, references = scene_captions(30, 3)
    drawn = np.random.default_rng(0).integers(30, size=30)
    found = scores_from_means(image_statistics(made, references, False)[drawn].mean(0), 30)
    expected = score_captions([made[n] for n in drawn], [references[n] for n in drawn]).values
    for name in ("Bleu_1", "Bleu_4", "ROUGE_L"):
        assert found.values[name] == pytest.approx(expected[name])


def test_compare_tells_a_gain_from_none(paracap, tmp_path):
    for name, wrong_every in (("worse", 2), ("better", 20)):
        made, references = scene_captions(60, wrong_every)
        rows = [{"image_id": number, "caption": text} for number, text in enumerate(made)]
        (tmp_path / name).write_text(json.dumps(rows[::-1] if name == "worse" else rows))
    (tmp_path / "fewer").write_text(json.dumps(rows[1:]))
    truth = [
        {"image_id": n, "caption": text} for n, texts in enumerate(references) for text in texts
    ]
    images = [{"id": number, "file_name": f"{number}.png"} for number in range(60)]
    (tmp_path / "truth").write_text(json.dumps({"images": images, "annotations": truth}))

    def compare(first, second):
        files = (tmp_path / first, tmp_path / second, "--data", tmp_path / "truth")
        return paracap("compare", *files, "--json")

    for name, found in compare("worse", "better").json.items():
        assert 0 < found["low"] < found["difference"] < found["high"]
        assert found["other"] == pytest.approx(score_captions(made, references).values[name])
    assert {found["high"] for found in compare("worse", "worse").json.values()} == {0}
    assert "1 images, such as 0, have a caption from only one" in compare("worse", "fewer").err
