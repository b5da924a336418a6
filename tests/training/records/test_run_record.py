"""What a run says of itself, in its folder and in mlflow."""

import json
import shutil
import zipfile
from importlib import metadata

import mlflow
import pytest
import torch
import yaml
from mlflow import MlflowClient
from torch.utils.flop_counter import FlopCounterMode

from paracap import Captioner
from paracap.trainer.training.data.feed import Feed
from paracap.trainer.training.records import meter, previews
from paracap.trainer.training.records.run_folder import RunFolder
from tests.support import TINY_RECIPE, build_task, random_model, random_samples

SHORT = ["--recipe", TINY_RECIPE, "--set", "stages.text.max_steps=2"]
SHORT += ["--set", "stages.pictures.max_steps=3"]


@pytest.fixture
def train(group, small_data, tmp_path, monkeypatch, paracap):
    """Train into mlflow's default store, and return the folder and its mlflow run."""
    monkeypatch.setattr(previews, "DRAWN", 0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")

    def start(out, *flags):
        outcome = paracap("train", *SHORT, "--data", small_data, "--out", out, *flags)
        assert outcome.status == 0, outcome.err
        start.said = outcome.err
        return RunFolder(tmp_path / out), tracked(tmp_path / out)

    return start


def tracked(folder):
    receipts = folder / "mlflow.json"
    run_id = receipts.exists() and json.loads(receipts.read_text())["run_id"]
    return MlflowClient().get_run(run_id) if run_id else None


@pytest.mark.slow
def test_a_run_says_what_ran_and_no_secret(train, tmp_path, small_data, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    monkeypatch.setenv("MY_API_TOKEN", "hunter2-hunter2")
    config = {"gradient_accumulation_steps": 2, "comet": {"api_key": "hunter2", "enabled": False}}
    (path := tmp_path / "hunter2-hunter2.json").write_text(json.dumps(config))
    folder, run = train(
        "runs/a",
        "--deepspeed",
        path,
        "--name",
        "birds",
        "--tag",
        "idea=a=b",
        "--tag",
        "notes=https://example.com/?token=hunter2",
    )
    (launch,) = map(json.loads, folder.launches.read_text().splitlines())
    assert launch["accumulation"] == {"text": 2, "pictures": 2}
    assert launch["data"][0]["samples"] == {"train": 43, "val": 5, "test": 4}
    tags = run.data.tags
    for name in ("paracap", "torch", "deepspeed"):
        assert tags[f"version.{name}"] == launch["versions"][name] == metadata.version(name)
    assert (run.info.run_name, tags["idea"], tags["slurm.job_id"]) == ("birds", "a=b", "4711")
    assert launch["hardware"][0]["device"] in tags["hardware"]
    assert tags["mlflow.user"] != "unknown" and tags["mlflow.source.name"]
    (used,) = run.inputs.dataset_inputs
    assert json.loads(used.dataset.source) == {"uri": str(small_data)}
    place = run.info.artifact_uri
    sent = mlflow.artifacts.load_dict(f"{place}/deepspeed_config.json")
    assert sent["gradient_accumulation_steps"] == 2
    console = mlflow.artifacts.load_text(f"{place}/console.log")
    assert console == folder.console.read_text()
    assert "Precision: " in console and ", greedy (best)" in console and "CIDEr" in console
    for file in (*folder.path.rglob("*"), *tmp_path.glob("mlruns/**/*"), tmp_path / "mlflow.db"):
        assert not file.is_file() or b"hunter2" not in file.read_bytes(), file

    _, again = train("runs/a", "--deepspeed", "--deepspeed_config", "zero1", "--tag", "kept=yes")
    assert again.info.run_name == "birds"
    assert again.data.tags == tags | {"kept": "yes"}  # Nothing has trained with that config.


@pytest.mark.slow
def test_every_score_is_in_mlflow_with_its_decoding(train, paracap, tmp_path, monkeypatch):
    folder, run = train("runs/a")
    client, lines = MlflowClient(), folder.metric_lines()
    assert min(run.data.metrics).startswith("01-text/")
    for name, steps in {"01-text/loss": [1, 2], "02-pictures/loss": [3, 4, 5]}.items():
        points = client.get_metric_history(run.info.run_id, name)
        assert [(p.step, p.value) for p in points] == [(n, lines[n - 1]["loss"]) for n in steps]
    for name in ("gradient_norm", *meter.MACHINE_METRICS):
        assert run.data.metrics[name] == lines[-1][name] > 0
    assert run.data.metrics["best/CIDEr"] == lines[-1]["val/CIDEr"]
    assert run.data.tags["best/decoding"].startswith("greedy")
    assert run.data.tags["final/val/decoding"].startswith("beam 3, length penalty 1")

    with monkeypatch.context() as elsewhere:  # The run remembers its store.
        elsewhere.chdir(folder.samples)
        elsewhere.delenv("MLFLOW_TRACKING_URI")
        usual, narrow = (
            paracap("evaluate", folder.path, "--no-meteor", "--json", *flags).json
            for flags in ([], ["--max-length", "2"])
        )
        assert not list(folder.samples.glob("*.db"))
    data = tracked(folder.path).data
    assert data.metrics["evaluate/test/length"] == usual["length"] > 2
    assert data.metrics["evaluate/test-max_length2/length"] == narrow["length"]
    assert data.tags["evaluate/test-max_length2/decoding"].endswith("at most 2 tokens")

    with monkeypatch.context() as lost:
        lost.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/absent.db")
        outcome = paracap("evaluate", folder.path, "--no-meteor", "--beam", "1")
    assert outcome.status == 0 and "store was not found" in outcome.err
    assert "evaluate/test-beam1/CIDEr" in train("runs/a")[1].data.metrics


@pytest.mark.slow
def test_the_logged_model_has_its_environment_and_can_be_registered(train, small_data):
    folder, run = train("runs/a")
    (output,) = train("runs/a")[1].outputs.model_outputs
    model = MlflowClient().get_logged_model(output.model_id)
    assert (model.source_run_id, str(model.status)) == (run.info.run_id, "READY")
    assert "final/val/CIDEr" in {metric.key for metric in model.metrics}
    mlflow.register_model(model.model_uri, "captioner")
    photo = min((small_data.parent / "pictures/val").iterdir())
    captions = mlflow.pyfunc.load_model("models:/captioner/1").predict([photo])
    assert captions == Captioner.load(folder.path).caption([photo])
    flavor = yaml.safe_load((folder.model / "MLmodel").read_text())["flavors"]["python_function"]
    assert all((folder.model / name).is_file() for name in flavor["env"].values())
    *pins, wheel = (folder.model / "requirements.txt").read_text().splitlines()
    assert f"torch=={torch.__version__.partition('+')[0]}" in pins
    assert (
        "paracap/trainer/inference/serving.py" in zipfile.ZipFile(folder.model / wheel).namelist()
    )


@pytest.mark.slow
def test_default_names_differ_and_mlflows_variables_are_honoured(train, tmp_path, monkeypatch):
    folder, run = train("runs/updown/seed0")
    assert run.info.run_name == "updown/seed0"

    def track_again():
        (folder.path / "mlflow.json").unlink()
        return train("runs/updown/seed0")[1]

    assert track_again().info.run_name == "updown/seed0 (2)"
    client = MlflowClient()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment := client.create_experiment("other"))
    monkeypatch.setenv("MLFLOW_RUN_CONTEXT", '{"team": "vision"}')
    monkeypatch.setenv("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING", "true")
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.01")
    shutil.rmtree(folder.path)
    run = train("runs/updown/seed0")[1]
    assert (run.info.experiment_id, run.data.tags["team"]) == (experiment, "vision")
    assert "system/system_memory_usage_megabytes" in run.data.metrics
    with monkeypatch.context() as project:
        project.setenv("MLFLOW_RUN_ID", given := client.create_run("0").info.run_id)
        assert track_again().info.run_id == given
        assert track_again().data.tags["mlflow.parentRunId"] == given  # That one is taken now.
    client.delete_experiment(experiment)
    assert track_again() is None
    assert f"mlflow experiments restore --experiment-id {experiment}" in train.said


@pytest.mark.slow
def test_the_log_shows_a_slow_loader_and_the_error_that_ends_a_run(run, monkeypatch, tmp_path):
    clock, get = [0.0], Feed.get

    def slow_get(feed, step):
        if step == 2:
            raise OSError(5, "The disk has failed")
        clock[0] += 3
        return get(feed, step)

    def ticking():
        clock[0] += 1
        return clock[0]

    monkeypatch.setattr(meter, "time", type("Time", (), {"perf_counter": ticking}))
    monkeypatch.setattr(Feed, "get", slow_get)
    with pytest.raises(Exception, match="The disk has failed"):
        run()
    folder = RunFolder(tmp_path / "run")
    assert [line["data_wait_share"] for line in folder.metric_lines()] == [4 / 6] * 2
    place = tracked(folder.path).info.artifact_uri
    for console in (folder.console.read_text(), mlflow.artifacts.load_text(f"{place}/console.log")):
        assert console.count("error: The disk has failed") == 1


@pytest.mark.parametrize("name", ["caption", "paraphrase"])
def test_a_steps_operations_are_those_that_torch_counts(name):
    samples, model = random_samples(), random_model()
    task = build_task(name, {}, samples)
    batch = task.prepare(samples, 0)
    output = {torch.ops.paracap.cross_entropy: lambda x, w, *rest, **named: 6 * x[0] * w.numel()}
    with FlopCounterMode(display=False, custom_mapping=output) as counter:
        task.losses(model, batch)[name].backward()
    counts = counter.get_flop_counts()["Global"]
    products = sum(count for op, count in counts.items() if op is not torch.ops.aten.bmm)
    assert task.operations(model, batch) == pytest.approx(products, rel=0.02)


@pytest.mark.parametrize(
    "flags",
    [
        ["--tag", "birds"],
        ["--tag", "../up=1"],
        ["--tag", "paracap.run=1"],
        ["--name", " "],
        ["--deepspeed", "zero1", "--deepspeed_config", "zero2"],
    ],
)
def test_a_faulty_label_or_launcher_flag_is_refused_before_any_work(flags, paracap, tmp_path):
    outcome = paracap("train", "--out", tmp_path / "run", *flags)
    assert outcome.status == 1 and flags[0] in outcome.err and not (tmp_path / "run").exists()
