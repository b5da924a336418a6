"""What reaches mlflow, and what is printed about its address."""

import json
import os
import resource
import time

import psutil
import pytest
import requests

from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.tracking.later_scores import log_study
from paracap.trainer.training.records.tracking.store import import_mlflow
from paracap.trainer.training.records.tracking.tracker import RunDescription, Tracker
from paracap.trainer.training.train import train
from tests.support import clean_environment, free_port, kill_family, program, tiny_recipe

pytestmark = pytest.mark.slow
USUAL_FILES = {"recipe.yaml", "console.log", "launches.jsonl", "deepspeed_config.json"}


@pytest.fixture
def track_into(group, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "false")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    return lambda uri: monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)


@pytest.fixture
def run(tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.write_samples("first", [("holiday.jpg", "a dog", "my dog")])
    folder.recipe.write_text("seed: 0\n")
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The address of a real mlflow server."""
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    command = [program("mlflow"), "server", "--port", str(port), "--workers", "1"]
    command += ["--host", "127.0.0.1", "--backend-store-uri", f"sqlite:///{folder}/server.db"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            command, cwd=folder, env=clean_environment(**quiet), stdout=log, stderr=log
        )
    try:
        while True:
            assert process.poll() is None, (folder / "log").read_text()
            try:
                requests.get(f"http://127.0.0.1:{port}/health", timeout=300)
                break
            except requests.ConnectionError:
                time.sleep(0.2)
        yield f"127.0.0.1:{port}"
    finally:
        kill_family(process)


def sent_files(run):
    client = import_mlflow().MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    run_id = json.loads((run.path / "mlflow.json").read_text())["run_id"]
    return {file.path for file in client.list_artifacts(run_id)}


@pytest.mark.parametrize(
    "uri",
    [
        "http://user:hunter2@127.0.0.1:{port}",
        "http://hunter2@127.0.0.1:{port}",
        "http://127.0.0.1:{port}/?token=hunter2",
        "http://127.0.0.1:hunter2/x@127.0.0.1:{port}",
        "nowhere://user:hunter2@127.0.0.1:{port}",
        "postgresql://user:hunter2@127.0.0.1:hunter2@127.0.0.1:{port}/runs?password=hunter2",
    ],
)
def test_a_failure_shows_no_secret_of_the_tracking_uri(track_into, run, uri, caplog, capfd):
    track_into(uri.format(port=free_port()))
    Tracker(run, RunDescription()).close("KILLED")
    log_study(run.path, [run.recipe])
    assert caplog.text.count("Cannot log to mlflow") == 2
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr())


def test_a_failure_without_secrets_keeps_its_message(track_into, run, caplog):
    track_into(f"http://127.0.0.1:{(port := free_port())}")
    Tracker(run, RunDescription()).close("KILLED")
    assert f"127.0.0.1:{port}" in caplog.text


def test_a_store_that_cannot_grow_gives_one_line_and_no_traceback(track_into, run, caplog, capfd):
    track_into("sqlite:///full.db")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        Tracker(run, RunDescription()).close("FINISHED")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caplog.text.count("Cannot log to mlflow") == 1
    assert "Traceback" not in caplog.text + "".join(capfd.readouterr())


def test_a_server_that_works_is_not_printed_with_its_password(track_into, run, server, capfd):
    track_into(f"http://user:hunter2@{server}")
    Tracker(run, RunDescription()).close("KILLED")
    assert "recipe.yaml" in sent_files(run)
    assert "hunter2" not in "".join(capfd.readouterr())


def test_samples_go_to_a_server_only_when_asked(track_into, small_data, group, server, tmp_path):
    track_into(f"http://{server}")
    run = RunFolder(tmp_path / "run")
    short = ["stages.text.max_steps=1", "stages.pictures.max_steps=1"]
    train(tiny_recipe(*short), Inputs(small_data), run.path, None, group)
    assert any(run.samples.iterdir())
    assert sent_files(run) == USUAL_FILES
    asking = tiny_recipe(*short, "running.track_samples=true")
    train(asking, Inputs(small_data), run.path, None, group)
    assert sent_files(run) == {*USUAL_FILES, "samples"}


def test_samples_go_to_a_local_store_unless_refused(track_into, run, tmp_path):
    track_into(f"sqlite:///{tmp_path}/mlflow.db")
    Tracker(run, RunDescription(), send_samples=False).close("KILLED")
    assert sent_files(run) == {"recipe.yaml"}
    Tracker(run, RunDescription()).close("KILLED")
    assert sent_files(run) == {"recipe.yaml", "samples"}


def test_a_local_store_whose_files_lie_on_a_server_is_not_local(track_into, run, server, tmp_path):
    track_into(f"sqlite:///{tmp_path}/mlflow.db")
    files = f"http://{server}/api/2.0/mlflow-artifacts/artifacts/elsewhere"
    import_mlflow().MlflowClient().create_experiment("paracap", files)
    Tracker(run, RunDescription()).close("KILLED")
    assert sent_files(run) == {"recipe.yaml"}


def test_curves_and_scores_arrive_though_no_file_can(track_into, small_data, group, tmp_path):
    track_into(f"sqlite:///{tmp_path}/mlflow.db")
    (tmp_path / "no-folder").touch()
    client = import_mlflow().MlflowClient()
    experiment = client.create_experiment("paracap", str(tmp_path / "no-folder"))
    short = tiny_recipe("stages.text.max_steps=1", "stages.pictures.max_steps=1")
    train(short, Inputs(small_data), tmp_path / "run", None, group)
    (run,) = client.search_runs([experiment])
    assert run.info.status == "FINISHED" and {"loss", "final/val/CIDEr"} <= run.data.metrics.keys()
