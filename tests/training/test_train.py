"""Whole trainings on one rank, within the test process."""

import json
import os
import shutil
import socket
import threading

import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file

from paracap import Captioner
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.out_folder import claim_folder
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.engine import engine
from paracap.trainer.recipes import load_recipe, shipped_recipes
from paracap.trainer.recipes.schema import DataSettings
from paracap.trainer.text import load_tokenizer
from paracap.trainer.text.tokenizer import UNK
from paracap.trainer.training.data.corpus import Corpus
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.mixture import Mixture
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.tracking import tracker
from paracap.trainer.training.train import train
from tests.support import DECODERS, free_port, make_scene_shards, snapshot, tiny_recipe
from tests.training.mishaps import StopAfter, poisoned

pytestmark = pytest.mark.slow
STANDING_STILL = "stages.pictures.optimizer.learning_rate=1e-30"


def parts(folder):
    weights = load_file(folder / "model.safetensors")
    names = ("text_embedding", "image_embedding", "encoder", "decoder")
    return {
        name: torch.cat([v.flatten() for key, v in weights.items() if key.startswith(name)])
        for name in names
        if any(key.startswith(name) for key in weights)
    }


def test_each_transfer_keeps_its_parts_and_the_rest_is_fresh(run):
    alone = "stages=[{name: pictures, tasks: {caption: {}}, epochs: 1}]"
    fresh = parts(run(alone, STANDING_STILL, out="alone").model)
    kinds = {
        "none": [],
        "encoder": ["encoder"],
        "decoder": ["decoder"],
        "both": ["encoder", "decoder"],
    }
    for kind, kept in kinds.items():
        folder = run(f"stages.pictures.transfer={kind}", STANDING_STILL, out=kind)
        pretrained, final = parts(folder.path / "stages/01-text"), parts(folder.model)
        for name in ("encoder", "decoder"):
            assert not torch.allclose(pretrained[name], fresh[name])
            torch.testing.assert_close(final[name], (pretrained if name in kept else fresh)[name])


def test_nothing_is_frozen_after_transfer_and_an_idle_part_stands_still(run):
    folder = run("stages.pictures.optimizer.weight_decay=0.1")
    before, after = (parts(folder.path / "stages" / name) for name in ("01-text", "02-pictures"))
    assert [name for name in before if torch.equal(before[name], after[name])] == ["text_embedding"]


def test_early_stopping_exports_the_best_weights_and_not_the_last(run):
    stage = """stages=[{name: c, epochs: 200, tasks: {caption: {batch: 2, label_smoothing: 0}},
        optimizer: {learning_rate: 0.03}, validation: {patience: 2, every_steps: 4}}]"""
    folder = run(stage, "data.paired_images=2")
    checks = [line for line in folder.metric_lines() if "val/loss" in line]
    assert min(checks, key=lambda line: line["val/loss"]) is checks[-3]
    assert checks[-1]["step"] < 200
    shorter = run(
        stage, "data.paired_images=2", f"stages.c.max_steps={checks[-3]['step']}", out="short"
    )
    torch.testing.assert_close(parts(folder.model), parts(shorter.model), atol=0, rtol=0)
    assert len(list(folder.checkpoints.glob("stage*"))) == 2


def test_min_steps_adds_whole_epochs_and_holds_patience_back(run):
    still = """stages=[{name: c, tasks: {caption: {batch: 7}}, epochs: 1, min_steps: 17,
        optimizer: {learning_rate: 1e-30}}]"""
    assert run(still).record()["stages"] == {"c": 21}
    impatient = run(still, "stages.c.validation={patience: 1, every_steps: 1}", out="impatient")
    assert impatient.record()["stages"] == {"c": 17}


def test_a_score_that_cannot_move_leaves_the_choice_to_the_loss(run, caplog):
    folder = run(
        "stages.pictures.validation={monitor: CIDEr, images: 1, every_steps: 2, patience: 1}"
    )
    assert json.loads((folder.model / "config.json").read_text())["training"]["step"] == 7
    assert "no CIDEr above 0, so the validation loss chooses" in caplog.text


def test_the_schedule_reaches_the_optimizer(run):
    half = ["stages.text.max_steps=1", "stages.text.optimizer.learning_rate=0.005"]
    warming = ["stages.text.max_steps=1", "stages.text.schedule.warmup_steps=2"]
    torch.testing.assert_close(
        parts(run(*half, out="a").model), parts(run(*warming, out="b").model)
    )


def test_the_papers_split_shares_no_image(small_data):
    corpus = Corpus(Mixture([small_data]), DataSettings(paired_images=20, captions_per_image=2))
    pictured, rest = list(corpus.pictured[0].texts()), list(corpus.for_text_tasks[0].texts())
    assert (len(pictured), len(rest)) == (20, 23)
    assert len({sample.id for sample in pictured + rest}) == 43
    assert [max(len(sample.captions) for sample in part) for part in (pictured, rest)] == [2, 5]
    with pytest.raises(UserError, match="has 43 training images"):
        Corpus(Mixture([small_data]), DataSettings(paired_images=44))


def test_the_vocabulary_comes_from_the_training_split_alone(run, tmp_path):
    data = make_scene_shards(tmp_path, train=1)
    tokenizer = load_tokenizer(run(data=data).model)
    (seen,) = Dataset(data).split("train").texts()
    assert len(tokenizer) == 4 + len(set(tokenizer.normalize(seen.captions[0]).split()))
    assert UNK in tokenizer.encode(next(Dataset(data).split("val").texts()).captions[3])


def test_one_caption_an_image_skips_paraphrasing_and_says_so(run, caplog):
    folder = run("data.captions_per_image=1", "stages.pictures.schedule.warmup_steps=99")
    assert {line["stage"] for line in folder.metric_lines()} == {"pictures"}
    assert "leaves out its paraphrase task" in caplog.text
    assert "within its warm-up of 99" in caplog.text


def test_the_default_recipe_paraphrases_only_a_given_corpus(small_data, group, tmp_path, caplog):
    def stages(name, *text):
        short = [
            f"stages.{n}.{k}" for n in range(3) for k in ("max_steps=1", "validation.images=2")
        ]
        recipe = load_recipe("flickr8k", ["model.width=8", "model.feed_forward=8", *short])
        train(recipe, Inputs(small_data, text), tmp_path / name, "zero2", group)
        return list(RunFolder(tmp_path / name).record()["stages"])

    with caplog.at_level("INFO"):
        assert stages("alone") == ["caption", "self_critical"]
    assert "since no --text is given" in caplog.text
    assert "stage caption takes adamw at a learning rate of 0.001." in caplog.text
    assert RunFolder(tmp_path / "alone").metric_lines()[0]["learning_rate"] < 5e-3 / 30
    assert stages("with", small_data) == ["paraphrase", "caption", "self_critical"]


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_a_subword_model_needs_nothing_beside_its_folder(run, small_data, tmp_path, kind):
    folder = run(f"tokenizer.kind={kind}")
    shutil.move(folder.model, tmp_path / "elsewhere")
    caption = json.loads((folder.path / "results-val.json").read_text())[0]
    shutil.rmtree(folder.path)
    photo = small_data.parent / f"pictures/val/{caption['image_id']:05d}.png"
    assert Captioner.load(tmp_path / "elsewhere").caption(photo) == caption["caption"]


@pytest.mark.parametrize(
    "name", [n for n in shipped_recipes() if not n.startswith(("pretrained", "text-"))]
)
def test_every_shipped_recipe_runs(name, group, small_data, tmp_path):
    short = [f"stages.{stage.name}.max_steps=1" for stage in load_recipe(name).stages]
    recipe = load_recipe(
        name, [*short, "model.width=16", "model.feed_forward=16", "model.lstm_size=16"]
    )
    assert "CIDEr" in train(recipe, Inputs(small_data), tmp_path / "run", "zero2", group)["scores"]


def test_a_loss_switched_on_partway_is_only_logged_until_then(run):
    def losses(out, constraint):
        setting = f"stages.pictures.tasks.caption.constraint={constraint}"
        lines = run(setting, "stages.pictures.epochs=2", out=out).metric_lines()
        return [line for line in lines if line["stage"] == "pictures"]

    plain = [line["loss/caption"] for line in losses("plain", "null")]
    late = losses("late", "{distance: false, partial_order_from_epoch: 1, margin: 0.1}")
    assert [line["loss/caption"] for line in late[:8]] == pytest.approx(plain[:8], rel=1e-6)
    assert late[-1]["loss/caption"] != pytest.approx(plain[-1], rel=1e-6)
    for number, line in enumerate(late):
        assert line["loss/distance"] > 0
        assert line["loss"] == pytest.approx(
            line["loss/caption"] + (number >= 7) * line["loss/partial_order"]
        )


def test_joint_runs_on_one_caption_an_image_and_a_lost_text_encoder_is_refused(
    run, group, small_data, tmp_path
):
    short = [f"stages.{number}.max_steps=2" for number in range(3)]
    recipe = load_recipe("joint", [*short, "model.width=16", "data.captions_per_image=1"])
    train(recipe, Inputs(small_data), tmp_path / "joint", "zero2", group)
    logged = {key for line in RunFolder(tmp_path / "joint").metric_lines() for key in line}
    terms = ("reconstruction", "caption", "distance", "partial_order", "self_critical")
    assert {key for key in logged if key.startswith("loss/")} == {f"loss/{term}" for term in terms}
    with pytest.raises(UserError, match="has no text encoder"):
        run("data.captions_per_image=1", "stages.pictures.tasks.caption.constraint={}")
    assert not RunFolder(tmp_path / "run").metric_lines()


def test_self_critical_training_raises_the_reward(run):
    stages = """stages=[
        {name: c, epochs: 2, tasks: {caption: {batch: 8}}, optimizer: {learning_rate: 0.01}},
        {name: s, epochs: 12, tasks: {self_critical: {batch: 22}}, optimizer: {learning_rate: 0.01},
         validation: {monitor: CIDEr, every_steps: 99}}]"""
    rewards = [line["reward"] for line in run(stages).metric_lines() if "reward" in line]
    assert sum(rewards[-4:]) > 1.3 * sum(rewards[:4])


def test_a_used_folder_is_never_overwritten(run, tmp_path):
    folder = run()
    before = snapshot(folder.path)
    with pytest.raises(UserError, match=r"stages\.text\.epochs: was 1, now 2"):
        run("stages.text.epochs=2")
    with pytest.raises(UserError, match="trained on other data"):
        run(data=make_scene_shards(tmp_path / "other", train=9))
    with pytest.raises(UserError, match="holds other files"):
        run(out="other")
    with claim_folder(folder.path, "run.json"), pytest.raises(UserError, match="in use"):
        run()
    run()
    assert snapshot(folder.path) | {folder.console: before[folder.console]} == before


def test_a_cut_off_tar_is_found_before_anything_is_written(run, small_data, tmp_path):
    data = shutil.copytree(small_data, tmp_path / "data")
    os.truncate(data / "train-000002.tar", 600)
    with pytest.raises(UserError, match=r"train-000002\.tar is cut off"):
        run(data=data)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("config", ["zero0", "zero1", "zero2", "zero3", "zero3_offload"])
def test_a_failed_save_leaves_the_last_checkpoint_whole(run, monkeypatch, tmp_path, config):
    settings = ["model.dropout=0.1", "stages.pictures.epochs=3"]
    whole_save = engine.Engine.save

    def save_until_the_disk_is_full(self, path):
        runs = whole_save(self, path)
        if path.parent.name.startswith("stage02-step000000014"):
            raise OSError(28, "No space left on device", str(path))
        return runs

    with monkeypatch.context() as patch, pytest.raises(UserError, match="Free some space"):
        patch.setattr(engine.Engine, "save", save_until_the_disk_is_full)
        run(*settings, config=config)
    assert not list(tmp_path.glob("run/checkpoints/*.partial"))
    resumed, unbroken = run(*settings, config=config), run(*settings, config=config, out="other")
    torch.testing.assert_close(parts(resumed.model), parts(unbroken.model), atol=0, rtol=0)
    assert [line["step"] for line in resumed.metric_lines()] == list(range(1, 29))


@pytest.mark.parametrize("file", ["rank00000.safetensors", "record.json"])
def test_one_changed_byte_falls_back_on_the_checkpoint_before(run, tmp_path, caplog, file):
    settings = ["stages.text.epochs=2", "stages.text.validation.patience=1"]
    with pytest.raises(StoppedError):
        run(*settings, stop=StopAfter(9))
    path = tmp_path / "run/checkpoints/stage01-step000000009" / file
    content = path.read_bytes()
    changed = content.replace(b'"step": 9', b'"step": 8')
    path.write_bytes(changed if changed != content else content[:-1] + bytes([content[-1] ^ 1]))
    caplog.set_level("INFO", "paracap")
    resumed = run(*settings)
    assert "Resuming from" in caplog.text and "stage01-step000000007" in caplog.text
    assert (resumed.checkpoints / "damaged-stage01-step000000009").is_dir()
    unbroken = run(*settings, out="other")
    torch.testing.assert_close(parts(resumed.model), parts(unbroken.model), atol=0, rtol=0)


def test_a_loss_that_stays_not_finite_stops_the_run(run):
    settings = ["stages.pictures.tasks.caption.batch=2", "stages.text.max_steps=1"]
    with poisoned(["nan"] * 9 + ["none"] + ["nan"] * 9):
        run(*settings, out="recovers")
    with poisoned(["nan"] * 10), pytest.raises(UserError, match="not finite in 10 steps in a row"):
        run(*settings, out="persists")
    with pytest.raises(UserError, match=r"Lower stages\.text\.optimizer\.learning_rate"):
        run("stages.text.optimizer.learning_rate=1e30")


@pytest.mark.parametrize(("steps", "words"), [(20, "10 steps in a row"), (3, "has diverged")])
def test_self_critical_training_that_diverges_says_so(run, steps, words):
    stage = f"""stages=[{{name: s, tasks: {{self_critical: {{batch: 2}}}}, max_steps: {steps},
        optimizer: {{learning_rate: 1e30}}, validation: {{monitor: CIDEr, beam: 2}}}}]"""
    with pytest.raises(UserError, match=words):
        run(stage)


@pytest.mark.parametrize("decoder", DECODERS)
def test_activation_checkpointing_changes_no_bit_with_dropout_and_sampling(run, decoder):
    stages = """stages=[{name: c, max_steps: 3, tasks: {self_critical: {batch: 4}, caption: {}},
        optimizer: {learning_rate: 0.01}}]"""
    settings = [stages, f"model.decoder={decoder}", "model.dropout=0.3", "model.lstm_dropout=0.3"]
    settings.append(f"running.deterministic={decoder == 'transformer'}")
    lean = run(*settings, "running.activation_checkpointing=true", out="lean")
    torch.testing.assert_close(parts(lean.model), parts(run(*settings).model), atol=0, rtol=0)
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_server_that_never_answers_holds_no_training_up(run, monkeypatch, caplog):
    monkeypatch.setitem(tracker.SECONDS_TO_FINISH, "FINISHED", 0.1)
    before = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "600")
        assert run().model.is_dir()
        assert "mlflow is not up to date" in caplog.text
        assert "Cannot log" not in caplog.text  # Its first request is still open.
    for thread in set(threading.enumerate()) - before:
        if "_work" in thread.name:
            thread.join()


def test_metrics_reach_mlflow_once_its_store_is_back(run, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    folder = run()
    assert folder.model.is_dir()
    assert "Cannot log to mlflow" in caplog.text

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/chosen.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    run()
    client = MlflowClient(f"sqlite:///{tmp_path}/chosen.db")
    (tracked,) = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
    history = client.get_metric_history(tracked.info.run_id, "loss")
    assert [point.value for point in history] == [line["loss"] for line in folder.metric_lines()]
    assert os.environ.get("DO_NOT_TRACK") or os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_relu_with_dropout_trains_the_same_when_split_and_recomputed(small_data, group, tmp_path):
    weights = []
    for config in ("zero2", "zero3"):
        lean = f"running.activation_checkpointing={config == 'zero3'}"
        stage = "stages=[{name: a, max_steps: 3, tasks: {caption: {}}, optimizer: {name: radam}}]"
        recipe = tiny_recipe(stage, "model.activation=relu", "model.dropout=0.3", lean)
        train(recipe, Inputs(small_data), tmp_path / config, config, group)
        weights.append(load_file(tmp_path / config / "model" / "model.safetensors"))
    torch.testing.assert_close(*weights, atol=1e-7, rtol=1e-5)


def test_compiling_is_refused_where_it_cannot_work(small_data, group, tmp_path, monkeypatch):
    recipe, out = tiny_recipe("running.compile=true"), tmp_path / "run"
    with pytest.raises(UserError, match="does not go with deterministic"):
        tiny_recipe("running.compile=true", "running.deterministic=true")
    with pytest.raises(UserError, match="does not go with the ZeRO 3"):
        train(recipe, Inputs(small_data), out, "zero3", group)
    for variable in ("CC", "CXX"):
        monkeypatch.setenv(variable, "no-such-compiler")
    with pytest.raises(UserError, match="no-such-compiler was not found"):
        train(recipe, Inputs(small_data), out, "zero2", group)
    assert not out.exists()
