"""The commands as Python functions. tests/outputs/test_review.py trains through one."""

import pytest

import paracap
from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.load.dataset import Dataset
from tests.extraction import save_untrained_model

pytestmark = pytest.mark.slow


def test_they_return_reports_and_raise_the_commands_messages(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "json.py").write_text("raise SystemExit('a module of the user')")
    captions = write_scenes(tmp_path / "-photos", {"train": 2, "val": 3})
    report = paracap.shards(captions, images="-photos", extractor="scenes", out="data", strict=True)
    assert report["images"] == 5

    save_untrained_model(Dataset(tmp_path / "data").extractor, tmp_path / "model")
    options = {"meteor": False, "ban": ["w1", "w2"], "min_length": 7, "beam": None}
    scores = paracap.evaluate("model", data="data", split="val", **options)
    assert scores["length"] >= 7 and "METEOR" not in scores
    assert "ban ('w1', 'w2')" in capsys.readouterr().err

    with pytest.raises(paracap.UserError, match=r"\ACannot read absent\.csv"):
        paracap.shards("absent.csv", out="other")
    with pytest.raises(paracap.UserError, match=r"\Aunrecognized arguments: --epochs=3"):
        paracap.train(epochs=3)
