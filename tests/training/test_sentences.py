"""By default a model learns its captions as people write them."""

import csv

import pytest

from paracap import Captioner
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.recipes import load_recipe
from paracap.trainer.studies.definition import load_study
from paracap.trainer.studies.scores import Outcome, ScoreFolder
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.training.mishaps import StopAfter

pytestmark = pytest.mark.slow
SMALL = ["model={width: 32, heads: 2, feed_forward: 32, encoder_layers: 1, decoder_layers: 1}"]
LONG = " ".join(f"w{number}" for number in range(150)) + "."
CAPTIONS = {"red": "the dog 's ball , in NYC .", "green": "Zoë (3) waves!", "blue": LONG}


def test_case_punctuation_rare_names_and_long_captions_are_kept(colours, group, tmp_path):
    with (tmp_path / "captions.csv").open("w") as stream:
        rows = (
            (f"{s}-{c}-0.png", text, s) for s in ("train", "val") for c, text in CAPTIONS.items()
        )
        csv.writer(stream).writerows([("image", "caption", "split"), *rows])
    stage = """stages=[{name: c, tasks: {caption: {label_smoothing: 0}}, epochs: 120,
        optimizer: {learning_rate: 1e-2}, validation: {every_steps: 120}}]"""
    inputs = Inputs(tmp_path / "captions.csv", images=colours / "photos", reuse=[colours / "data"])
    train(load_recipe("flickr8k", [*SMALL, stage]), inputs, tmp_path / "run", None, group)
    photos = [colours / f"photos/train-{colour}-0.png" for colour in CAPTIONS]
    found = Captioner.load(tmp_path / "run").caption(photos)
    assert found == ["The dog's ball, in NYC.", "Zoë (3) waves!", LONG]


def test_an_unfinished_run_of_version_1_keeps_the_recipe_of_then(
    small_data, group, tmp_path, paracap
):
    settings = [*SMALL, "stages.caption.max_steps=3", "stages.self_critical.max_steps=1"]
    then, run = load_recipe("flickr8k", settings, 1), RunFolder(tmp_path / "run")
    then = then.model_copy(update={"data": then.data.model_copy(update={"max_tokens": 128})})
    with pytest.raises(StoppedError):
        train(then, Inputs(small_data), run.path, None, group, StopAfter(2))
    words = [
        "train",
        "--data",
        small_data,
        "--out",
        run.path,
        *(f"--set={one}" for one in settings),
    ]
    assert "tokenizer.kind: was word, now bpe" in paracap(*words).err
    run.note(began_in_version=1)
    assert "seed: was 0, now 1" in paracap(*words, "--set=seed=1").err
    assert paracap(*words).status == 0
    assert run.stored_recipe() == then


def test_a_study_of_version_1_on_the_default_recipe_still_gives_its_table(tmp_path, paracap):
    study = tmp_path / "study.yaml"
    study.write_text("setups: [{name: a, recipe: flickr8k}]\ncells: [{name: one, seeds: [0]}]")
    (trial,) = load_study(str(study), run_version=1).trials
    assert trial.key() == "de9d7896bfe0c360"  # As Paracap 0.1.0 computes it.
    scores = {"CIDEr": 0.5}
    ScoreFolder(tmp_path / "scores").write(
        trial, Outcome(trial.key(), "", {}, {}, scores, scores, [0.5])
    )
    words = ["study", study, "--scores", tmp_path / "scores", "--out", tmp_path / "out"]
    assert "| one |" in paracap(*words).out
