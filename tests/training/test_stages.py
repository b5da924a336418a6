"""How a stage starts, validates, saves and keeps its best weights."""

import gc
import json
import shutil
import time

import pytest
import torch
from safetensors.torch import load_file

from paracap import Captioner
from paracap.data_shards.common.errors import UserError
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.distributed import watchdog
from paracap.trainer.distributed.signals import StoppedError, StopRequest
from paracap.trainer.engine import checkpoints
from paracap.trainer.engine.engine import Engine
from paracap.trainer.models.protocols import Model
from paracap.trainer.training import loop
from paracap.trainer.training.records.run_folder import RunFolder
from tests.support import without_times
from tests.training.mishaps import StopAfter

pytestmark = pytest.mark.slow
CAPTIONS = """stages=[{name: c, epochs: 4, tasks: {caption: {batch: 8}},
    optimizer: {learning_rate: 0.02}, validation: {monitor: CIDEr, every_steps: 12}}]"""


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("task", ["caption", "self_critical"])
def test_a_stage_that_only_does_harm_exports_the_model_that_it_was_given(run, task, caplog):
    first = run(CAPTIONS, out="first")
    assert "never beat" not in caplog.text
    harmful = [f"stages.c.tasks={{{task}: {{batch: 8}}}}", "stages.c.optimizer.learning_rate=3"]
    second = run(CAPTIONS, *harmful, "stages.c.max_steps=3", first=first.path)
    training = read_config(second.model)["training"]
    assert training["step"] == 0
    assert second.metric_lines()[-1]["val/CIDEr"] < training["validation"]["CIDEr"]
    torch.testing.assert_close(weights(second.model), weights(first.model), atol=0, rtol=0)
    assert "Stage c never beat the validation CIDEr" in caplog.text


@pytest.mark.parametrize("mishap", ["fault", "signal"])
def test_a_validation_that_is_cut_short_loses_no_step_and_is_made_up_for(
    run, mishap, monkeypatch, tmp_path
):
    stop, validate, step, steps = StopRequest(), loop.validate, Engine.step, []

    def cut_short(*arguments):
        if mishap == "fault":
            raise UserError("The shard has gone.")
        stop.signalled = True
        return validate(*arguments)

    monkeypatch.setattr(Engine, "step", lambda *given: steps.append(1) or step(*given))
    with monkeypatch.context() as patch:
        patch.setattr(loop, "validate", cut_short)
        with pytest.raises(UserError, match="has gone" if mishap == "fault" else "at step 12"):
            run(CAPTIONS, stop=stop)
    assert not any("val/loss" in line for line in RunFolder(tmp_path / "run").metric_lines())
    resumed = run(CAPTIONS)
    assert len(steps) == 24
    unbroken = run(CAPTIONS, out="unbroken")
    assert without_times(resumed) == without_times(unbroken)
    torch.testing.assert_close(weights(resumed.model), weights(unbroken.model), atol=0, rtol=0)


@pytest.mark.parametrize("config", ["zero0", "zero3"])
def test_an_unfinished_run_captions_with_its_best_weights_so_far(run, config, small_data, tmp_path):
    with pytest.raises(StoppedError):
        run(CAPTIONS, config=config, stop=StopAfter(14))
    assert not list(tmp_path.glob("run/**/model.safetensors"))
    short = run(CAPTIONS, "stages.c.max_steps=12", config=config, out="short")
    photos = sorted((small_data.parent / "pictures/val").iterdir())
    found, expected = (Captioner.load(path) for path in (tmp_path / "run", short.model))
    assert found.candidates(photos, n_best=2) == expected.candidates(photos, n_best=2)
    finished = run(CAPTIONS, config=config)
    assert [path.name for path in finished.path.glob("stages/**/*.safetensors")] == [
        "model.safetensors"
    ]


def test_a_rank_holds_one_model_while_it_trains(run, monkeypatch):
    first = run("stages.0.max_steps=1", "stages.1.max_steps=1", out="first")

    def models():
        gc.collect()
        return sum(issubclass(type(thing), Model) for thing in gc.get_objects())

    others, step, counts = models(), Engine.step, []
    monkeypatch.setattr(Engine, "step", lambda *given: counts.append(models()) or step(*given))
    run("stages.0.max_steps=1", "stages.1.max_steps=1", first=first.path)
    assert counts == [others + 1] * 2


def test_a_save_that_outlasts_the_hang_limit_is_no_hang(run, monkeypatch):
    verdicts, sync = [], checkpoints.sync
    monkeypatch.setattr(watchdog, "SECONDS_A_TICK", 0.05)
    monkeypatch.setattr(watchdog.Watchdog, "_silent", lambda self, ticks: [])
    monkeypatch.setattr(watchdog.Watchdog, "_give_verdict", lambda *said: verdicts.append(said))
    monkeypatch.setattr(checkpoints, "sync", lambda path: time.sleep(3) or sync(path))
    run(CAPTIONS, "stages.c.max_steps=1", "running.hang_minutes=0.025")
    assert verdicts == []


def test_an_export_holds_no_path_of_a_local_extractor_but_its_run_does(run, small_data, tmp_path):
    data, private = shutil.copytree(small_data, tmp_path / "data"), "/home/someone/secret/tower"
    manifest = json.loads((data / "manifest.json").read_text())
    manifest["extractor"]["name"] = private
    (data / "manifest.json").write_text(json.dumps(manifest))
    folder = run("stages.0.max_steps=1", "stages.1.max_steps=1", data=data)
    files = [path for path in folder.model.rglob("*") if path.is_file()]
    assert [path for path in files if b"someone" in path.read_bytes()] == []
    assert read_config(folder.model)["extractor"]["name"] == "tower"
    assert folder.record()["extractor"]["name"] == private
