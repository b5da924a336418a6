"""No command scores a model on a photo that trained it, whatever that photo is called now."""

import json
import shutil
from pathlib import Path

import pytest

from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.commands import main
from tests.support import TINY_RECIPE

pytestmark = pytest.mark.slow

SHORT = ["--set", "stages.text.max_steps=1", "--set", "stages.pictures.max_steps=3"]
UNSEEN, SEEN = [10, 11, 12], [0, 1]  # The first run trains on scenes 0 to 7.


def shard(folder, name, **splits):
    """Shard some scenes again, under other file names and in other splits."""
    scenes = json.loads((folder / "scenes/captions.json").read_text())["images"]
    images = []
    for split, numbers in splits.items():
        for scene in (scenes[number] for number in numbers):
            moved = folder / f"{name}-photos" / split / f"{name}-{scene['filename']}"
            moved.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / "scenes" / scene["filepath"] / scene["filename"], moved)
            images.append({**scene, "filepath": split, "filename": moved.name, "split": split})
    (folder / f"{name}.json").write_text(json.dumps({"images": images}))
    inputs = [folder / f"{name}.json", "--images", folder / f"{name}-photos"]
    succeed("shards", *inputs, "--extractor", "scenes", "--out", folder / name)


def succeed(*words):
    assert main(list(map(str, words))) == 0


def ids_in(results):
    return sorted(row["image_id"] for row in json.loads(Path(results).read_text()))


@pytest.fixture(scope="module")
def folder(group, tmp_path_factory):
    folder = tmp_path_factory.mktemp("held-out")
    write_scenes(folder / "scenes", {"train": 20})
    shard(folder, "first", train=range(8), val=[8, 9], test=UNSEEN)
    shard(folder, "moved", train=range(13, 20), val=[2, 8, 9], test=[*SEEN, *UNSEEN])
    start = ["train", "--recipe", TINY_RECIPE, *SHORT]
    succeed(*start, "--data", folder / "first", "--out", folder / "run")
    succeed(*start, "--data", folder / "moved", "--out", folder / "clean")
    return folder


@pytest.fixture(autouse=True)
def _within_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("model", ["run", "run/model"])
def test_evaluate_leaves_trained_photos_out(model, paracap, tmp_path):
    flags = ["--no-meteor", "--json", "--out", tmp_path / "results.json"]
    moved = paracap("evaluate", model, "--data", "moved", *flags)
    assert ids_in(tmp_path / "results.json") == UNSEEN
    assert "2 of the 5 test pictures" in moved.err
    scored = paracap("score", tmp_path / "results.json", "moved", "--no-meteor", "--json").json
    assert scored["CIDEr"] == pytest.approx(moved.json["CIDEr"])
    fair = paracap("evaluate", model, "--data", "first", *flags).json
    assert {**moved.json, "novel": None} == {**fair, "novel": None}


@pytest.mark.parametrize("name", ["model", "models/mine"])
def test_another_programs_run_json_is_not_taken_for_the_models_run(name, paracap, tmp_path):
    shutil.copytree("run/model", tmp_path / name)
    (tmp_path / "run.json").write_text('{"tool": "other"}')
    assert paracap("caption", tmp_path / name, "first-photos/val").status == 0


def test_a_model_that_never_saw_them_is_scored_on_all_unless_beside_one_that_did(paracap, tmp_path):
    words = ["evaluate", "clean", "--no-meteor", "--out", tmp_path / "results.json"]
    assert paracap(*words).status == 0
    assert ids_in(tmp_path / "results.json") == SEEN + UNSEEN
    assert paracap(*words, "--html", tmp_path / "page.html", "--beside", "run").status == 0
    assert ids_in(tmp_path / "results.json") == UNSEEN


def test_compare_and_score_leave_trained_photos_out_of_both_sides(paracap, tmp_path):
    def cider(*words):
        return paracap(*words, "--no-meteor", "--json").json["CIDEr"]

    fair = [cider("evaluate", name, "--data", "first") for name in ("clean", "run")]
    assert cider("evaluate", "clean", "--out", tmp_path / "all.json") != fair[0]
    for first in ("clean", tmp_path / "all.json"):
        for second in ("run", "run/results-test.json"):
            found = paracap("compare", first, second, "--data", "moved", "--json").json["CIDEr"]
            assert [found["baseline"], found["other"]] == pytest.approx(fair)
    assert cider("score", "run/results-test.json", "moved") == pytest.approx(fair[1])
    other_split = paracap("compare", "run/results-val.json", "run", "--data", "first")
    assert "for the split 'val', but 'test' is being scored" in other_split.err


def test_pointing_leaves_trained_photos_out(paracap):
    def pointing(data):
        return paracap("pointing", "clean", "run", "--data", data, "--json").json

    assert pointing("moved") == pointing("first")
    assert pointing("moved")[0]["images"] == 3


def test_a_run_inherits_the_trained_photos_of_its_start(paracap):
    words = ["train", "--recipe", TINY_RECIPE, *SHORT, "--data", "moved", "--from", "run"]
    assert paracap(*words, "--out", "tuned", "--json").json["images"] == 2
    assert ids_in("tuned/results-val.json") == [8, 9]
    assert paracap("evaluate", "tuned", "--no-meteor").status == 0
    assert ids_in("tuned/results-test.json") == UNSEEN


def test_new_shards_at_the_old_path_are_noticed(paracap, folder, tmp_path):
    Path("first").rename("away")
    try:
        shutil.copytree("moved", "first")
        assert "no longer holds the shards" in paracap("evaluate", "run").err
        flags = ["--data", "first", "--no-meteor", "--out", tmp_path / "results.json"]
        assert paracap("evaluate", "run", *flags).status == 0
        assert ids_in(tmp_path / "results.json") == UNSEEN
    finally:
        shutil.rmtree("first")
        Path("away").rename("first")


def test_a_split_of_only_trained_photos_is_refused(paracap, folder):
    shard(folder, "spoilt", train=range(13, 20), val=[8], test=SEEN)
    for words in (["evaluate", "run"], ["pointing", "run"], ["compare", "run", "clean"]):
        assert "no score on it would be fair" in paracap(*words, "--data", "spoilt").err


def test_one_held_out_photo_has_no_cider_anywhere(paracap, folder):
    shard(folder, "one", train=range(8), val=[8], test=[10])
    assert len(Dataset(folder / "one").split("test")) == 1
    Path("study.yaml").write_text(
        f"seeds: [0]\nsetups: [{{name: s, recipe: {TINY_RECIPE}}}]\n"
        "cells: [{name: a}, {name: b, set: [decoding.beam=1], against: a}]"
    )
    run = "study/runs/a.0"
    studied = paracap(
        "study", "study.yaml", *SHORT, "--data=one", "--out=study", "--no-meteor", "--json"
    )
    assert "CIDEr is missing" in studied.err
    for row in studied.json:
        assert {"Bleu_4", "val/Bleu_4"} <= row["scores"].keys()
        assert not {"CIDEr", "val/CIDEr"} & row["scores"].keys()
        assert row["gain"] is None
    assert "CIDEr" not in Path(run, "metrics.jsonl").read_text()
    trained = paracap(
        "train", "--recipe", f"{run}/recipe.yaml", "--data=one", "--out", run, "--json"
    )
    assert "CIDEr is missing" in trained.err and "CIDEr" not in trained.json["scores"]
    for words in (
        ["evaluate", run, "--no-meteor", "--html", "page.html"],
        ["score", f"{run}/results-test.json", "one", "--no-meteor"],
        ["compare", run, "clean", "--data", "one"],
    ):
        done = paracap(*words, "--json")
        assert "CIDEr is missing" in done.err
        assert "Bleu_4" in done.json and "CIDEr" not in done.json
    page = Path("page.html").read_text()
    assert "Bleu_4" in page and "CIDEr" not in page
