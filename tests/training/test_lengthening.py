"""Training a run longer, and using its checkpoints as models."""

import json
import math
import shutil

import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file

from paracap import Captioner, UserError
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.artifacts.weights import StoredWeights
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.engine.optimizers import schedule_factor
from paracap.trainer.recipes.schema import ScheduleSettings
from tests.support import contents, without_times
from tests.training.mishaps import StopAfter

pytestmark = pytest.mark.slow
SHORT = ["model.dropout=0.2", "stages.text.max_steps=2"]
TWO_EPOCHS = "stages.pictures.epochs=2"


def last_state(run):
    return load_file(max(run.checkpoints.iterdir()) / "rank00000.safetensors")


def tracked(run):
    return MlflowClient().get_run(json.loads((run.path / "mlflow.json").read_text())["run_id"])


def test_a_finished_run_goes_on_as_if_it_had_been_longer_from_the_start(run):
    short = run(*SHORT)
    export, before = contents(short.model), tracked(short)
    longer, unbroken = run(*SHORT, TWO_EPOCHS), run(*SHORT, TWO_EPOCHS, out="unbroken")
    torch.testing.assert_close(last_state(longer), last_state(unbroken), atol=0, rtol=0)
    assert without_times(longer) == without_times(unbroken)
    assert contents(longer.model) == contents(unbroken.model) != export
    assert contents(longer.path / "model-step9") == export
    after = tracked(longer)
    assert after.data.tags["continues"] == before.info.run_id != after.info.run_id
    assert after.data.params["stages.pictures.epochs"] == "2"
    assert after.data.metrics["best/loss"] < before.data.metrics["best/loss"]
    assert len(MlflowClient().get_metric_history(after.info.run_id, "loss")) == 16


def test_a_cosine_keeps_its_past_whenever_it_is_lengthened(run, tmp_path):
    cosine = [*SHORT, "stages.pictures.schedule={name: cosine, warmup_steps: 2}"]
    cosine += ["stages.pictures.max_steps=5"]
    first = without_times(run(*cosine))
    more = [*cosine, "stages.pictures.epochs=4", "stages.pictures.max_steps=25"]
    lines = without_times(run(*more))
    assert lines[:7] == first
    full = [1e-2 * (1 + math.cos(math.pi * step / 23)) / 2 for step in range(3, 23)]
    assert [line["learning_rate"] for line in lines[7:]] == pytest.approx([full[0] / 2, *full[1:]])
    with pytest.raises(StoppedError):
        run(*cosine, out="early", stop=StopAfter(4))
    with pytest.raises(StoppedError):
        run(*more, out="early", stop=StopAfter(8))
    assert without_times(run(*more, out="early")) == lines


@pytest.mark.parametrize("name", ["constant", "noam", "step", "cosine"])
def test_no_schedule_changes_the_rate_of_an_earlier_step(name):
    schedule = ScheduleSettings(name=name, warmup_steps=50, warmup_share=0.2, decay_epochs=1)
    for lengths in ([10], [10, 11], [10, 11, 90]):
        before, after = (
            [schedule_factor(schedule, step, some, 3) for step in range(lengths[-1])]
            for some in (lengths, [*lengths, 400])
        )
        assert before == after and min(before) > 0 and max(before) == 1


def test_a_further_stage_starts_from_the_best_weights_of_the_last(run):
    stages = [
        "{name: a, max_steps: 3, tasks: {caption: {batch: 8}},"
        " optimizer: {name: muon, learning_rate: 0.5, min_images: 99}}",
        "{name: b, max_steps: 2, tasks: {caption: {batch: 4}}}",
    ]
    run(f"stages=[{stages[0]}]")
    both = f"stages=[{', '.join(stages)}]"
    with pytest.raises(StoppedError):
        run(both, stop=StopAfter(1))
    more = both, "stages.b.max_steps=3"
    longer, unbroken = run(*more), run(*more, out="unbroken")
    assert (longer.path / "scores-step3/best.json").exists()
    recorded = tracked(longer).data.params
    assert recorded["stages.a.optimizer.name"] == "adamw"
    assert recorded["stages.a.optimizer.learning_rate"] == "0.1"
    assert contents(longer.model) == contents(unbroken.model)


def test_a_change_to_the_past_is_refused_and_nothing_is_lost(run, small_data, paracap):
    capped = [*SHORT, TWO_EPOCHS, "stages.pictures.max_steps=8"]
    folder = run(*capped)
    export = contents(folder.model)
    for changes, words in {
        ("stages.text.max_steps=3",): "stages.text.max_steps: was 2, now 3",
        ("stages.pictures.max_steps=7",): "max_steps: was 8, now 7",
        ("stages.pictures.max_steps=9", "seed=1"): "settings:\n  seed: was 0, now 1\nA run can",
        ("stages.pictures.epochs=3",): "after 8 steps. Raise stages.pictures.max_steps",
    }.items():
        with pytest.raises(UserError, match=words):
            run(*capped, *changes)
    text = folder.recipe.read_text()
    folder.recipe.write_text(text.replace("seed: 0", "seed: 5"))
    edited = paracap("train", "--recipe", folder.recipe, "--data", small_data, "--out", folder.path)
    assert "seed: was 0, now 5" in edited.err and "undo those changes" in edited.err
    shutil.rmtree(folder.checkpoints)
    with pytest.raises(UserError, match="no longer holds the optimizer's state"):
        run(*capped, "stages.pictures.max_steps=9")
    assert contents(run(*capped).model) == export and len(folder.metric_lines()) == 10


def test_a_stage_that_stopped_improving_goes_on_only_with_more_patience(run):
    stuck = """stages=[{name: c, tasks: {caption: {batch: 8}}, optimizer: {learning_rate: 1e-30},
        validation: {every_steps: 1, patience: 1}}]"""
    assert run(stuck).record()["stages"] == {"c": 2}
    with pytest.raises(UserError, match=r"raise stages\.c\.validation\.patience"):
        run(stuck, "stages.c.epochs=11")
    assert run(stuck, "stages.c.validation.patience=3").record()["stages"] == {"c": 4}
    full = [stuck, "stages.c.min_steps=6", "stages.c.epochs=1"]
    assert run(*full, out="full").record()["stages"] == {"c": 6}
    with pytest.raises(UserError, match="patience above 5"):
        run(*full, "stages.c.epochs=2", "stages.c.validation.patience=5", out="full")


def test_a_checkpoint_is_a_model_wherever_it_is(run, small_data, tmp_path, paracap):
    earlier, folder = run(*SHORT, out="earlier"), run(*SHORT, TWO_EPOCHS)
    checkpoint = folder.checkpoints / "stage02-step000000007"
    assert read_config(folder.model)["training"]["step"] == 14
    scores = paracap("evaluate", checkpoint, "--no-meteor", "--json").json
    assert scores == paracap("evaluate", earlier.path, "--no-meteor", "--json").json
    assert tracked(folder).data.metrics[f"evaluate/test-{checkpoint.name}/CIDEr"] == scores["CIDEr"]

    copy = shutil.copytree(checkpoint, tmp_path / "kept")
    shutil.rmtree(folder.path)
    expected = dict(StoredWeights(earlier.path / "stages/02-pictures"))
    torch.testing.assert_close(dict(StoredWeights(copy)), expected, atol=0, rtol=0)
    photo = min((small_data.parent / "pictures/val").iterdir())
    (row,) = paracap("caption", copy, photo, "--json").json
    assert row["caption"] == Captioner.load(earlier.path).caption(photo)
    stage = "stages=[{name: c, max_steps: 1, tasks: {caption: {batch: 8}}}]"
    branch = run(stage, out="branch", first=copy)
    assert branch.start_scores("c")["loss"] == pytest.approx(earlier.metric_lines()[-1]["val/loss"])
