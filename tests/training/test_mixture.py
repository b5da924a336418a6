"""Training on several data sets at once."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.commands import main
from paracap.trainer.commands.train import _summary
from paracap.trainer.training.data.corpus import Corpus
from paracap.trainer.training.data.feed import Stream
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.mixture import Mixture, short_names
from paracap.trainer.training.records import previews
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.data_shards.features.writing import records, write_tsv
from tests.support import TINY_RECIPE, tiny_recipe


@pytest.fixture(scope="module")
def photos(small_data, tmp_path_factory):
    """Side files for 9 training and 4 validation pictures. `small_data` trains on the last."""
    folder, scenes = tmp_path_factory.mktemp("mixture") / "mine", small_data.parent / "pictures"
    for number, source in enumerate(sorted(scenes.glob("train/*.png"))[:13]):
        path = folder / ("train" if number < 9 else "val") / f"mine{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        ImageOps.flip(Image.open(source)).save(path)
        path.with_suffix(".txt").write_text(f"an okapi number {number % 2}\nthe okapi")
    shutil.copy(source, path)
    return folder


@pytest.fixture(scope="module")
def mine(photos):
    out = photos.parent / "shards"
    assert main(["shards", str(photos), "--extractor", "scenes", "--out", str(out)]) == 0
    return out


class Listing:
    reads_features = False

    def prepare(self, samples, seed):
        return [sample.file for sample in samples]


def steps_of(places, weights, steps, ranks=1, seed=0):
    recipe = tiny_recipe()
    corpus = Corpus(Mixture(places, weights), recipe.data)
    split = corpus.training_split(recipe.stages[1].tasks.caption)
    stream = Stream(Listing(), split, split, 4, seed)
    return [
        sorted(file for rank in range(ranks) for file in stream.batches(step, rank, ranks, 1)[0])
        for step in steps
    ]


def test_without_weights_an_epoch_takes_every_picture_once(small_data, mine):
    files = [
        one.file for data in (small_data, mine) for one in Dataset(data).split("train").texts()
    ]
    epochs = [steps_of([small_data, mine], (), range(start, start + 13)) for start in (0, 13)]
    for epoch in epochs:
        assert sorted(file for batch in epoch for file in batch) == sorted(files)
    assert epochs[0] != epochs[1]


def test_weights_set_each_batch_and_only_the_seed_and_the_step_decide_it(small_data, mine):
    places, steps = [small_data, mine], range(4 * 13)
    batches = steps_of(places, [1, 3], steps)
    assert {sum("mine" in file for file in batch) for batch in batches} == {3}
    seen = Counter(file for batch in batches for file in batch)
    assert len(seen) == 43 + 9
    assert {count for file, count in seen.items() if "mine" in file} == {17, 18}
    assert {count for file, count in seen.items() if "mine" not in file} == {1, 2}
    assert steps_of(places, [1, 3], reversed(steps), ranks=3) == batches[::-1]
    assert steps_of(places, [1, 3], steps, seed=1) != batches


@pytest.mark.slow
def test_shards_and_a_caption_folder_train_together_and_each_is_scored(
    small_data, photos, group, paracap, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(previews, "DRAWN", 0)
    caplog.set_level("INFO", "paracap")
    recipe, run = tiny_recipe("stages.0.max_steps=1"), RunFolder(tmp_path / "run")
    inputs = Inputs(small_data, more_data=[photos], weights=[1, 3])
    report = train(recipe, inputs, run.path, None, group)

    line = run.metric_lines()[-1]
    for score in ("loss", "ROUGE_L"):
        theirs, ours = line[f"val/data/{score}"], line[f"val/mine/{score}"]
        assert theirs != ours
        assert line[f"val/{score}"] == pytest.approx(0.25 * theirs + 0.75 * ours)
    assert f"on mine: loss {line['val/mine/loss']:.3f}" in caplog.text
    assert {name: one["images"] for name, one in report["data_sets"].items()} == {
        "data": 5,
        "mine": 3,  # The other data set trains on the fourth.
    }
    results = json.loads((run.path / "results-val-mine.json").read_text())
    assert {row["image_id"] for row in results} == {f"val/mine{n}.png" for n in (9, 10, 11)}
    assert f"Scores on 3 val images of {run.path}/data-2" in _summary(report, False)

    with pytest.raises(UserError, match="with --data-weights 1 3"):
        train(recipe, Inputs(small_data, more_data=[photos]), run.path, None, group)
    assert f"--data {small_data} or --data {run.path}/data-2" in paracap("evaluate", run.path).err
    flags = ["--data", run.path / "data-2", "--split", "val", "--no-meteor", "--json"]
    alone = paracap("evaluate", run.path, *flags).json
    assert alone["ROUGE_L"] == pytest.approx(report["data_sets"]["mine"]["scores"]["ROUGE_L"])


def test_data_sets_that_do_not_go_together_are_refused(small_data, mine, paracap, tmp_path):
    def refusal(*flags):
        done = paracap("train", "--recipe", TINY_RECIPE, "--data", small_data, *flags, "--dry-run")
        assert done.status == 1
        return done.err

    features = write_tsv(tmp_path / "x.tsv", records(range(52)))
    captions = small_data.parent / "pictures/captions.json"
    paracap("shards", captions, "--features", features, "--out", tmp_path / "given")
    assert "Make its shards with: --extractor scenes" in refusal("--data", tmp_path / "given")
    assert "hold the same data" in refusal("--data", small_data)
    assert "one weight for each --data" in refusal("--data", mine, "--data-weights", 1)
    for weight in ("0", "-1", "nan", "inf"):
        assert "above 0" in refusal("--data", mine, "--data-weights", 1, weight)


def test_names_are_distinct_and_show_no_secret():
    places = ["https://u:SECRET@host/coco?token=SECRET", Path("a/my (new) photos.csv")]
    assert short_names(places) == ["coco", "my_new_photos_csv"]
    assert short_names([Path("a/data"), Path("b/data")]) == ["data-1", "data-2"]
