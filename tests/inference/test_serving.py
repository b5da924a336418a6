"""Serving a model, with mlflow and with `paracap serve`."""

import base64
import json
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import psutil
import pytest
import requests
from PIL import Image

from paracap import Captioner, UserError
from paracap.trainer.inference.request_bodies import read_csv, read_json
from tests.support import ROOT, clean_environment, free_port, kill_family, program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def encoded(photos):
    return [base64.b64encode(photo.read_bytes()).decode() for photo in photos]


@pytest.fixture(scope="module")
def address(run):
    limits = ["--max-beam", "4", "--max-photos", "6", "--max-request-mb", "1"]
    command = [program("paracap"), "serve", run, "--port", "0", *limits]
    server = psutil.Popen(command, env=clean_environment(), stderr=subprocess.PIPE, text=True)
    try:
        said = server.stderr.readline()
        assert said.startswith("Serving on http://127.0.0.1:"), said + server.stderr.read()
        assert {one.laddr.ip for one in server.net_connections()} == {"127.0.0.1"}
        yield said.split()[-1]
    finally:
        kill_family(server)
        assert "Traceback" not in server.communicate()[1]


def test_mlflow_loads_and_serves_the_logged_model(run, photos, tmp_path):
    captioner, run_id = Captioner.load(run), json.loads((run / "mlflow.json").read_text())["run_id"]
    expected, short = captioner.caption(photos), captioner.caption(photos, max_length=2)
    assert len(set(expected)) > 1 and short != expected
    encoded = [base64.b64encode(photo.read_bytes()).decode() for photo in photos]
    model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model", model_config={"device": "cpu"})
    mixed = [photos[0], photos[1].read_bytes(), Image.open(photos[2]), *encoded[3:]]
    assert model.predict(mixed) == expected
    with pytest.raises(UserError, match="hoto 0"):
        model.predict([str(photos[0])])

    port, log = free_port(), tmp_path / "log"
    command = [program("mlflow"), "models", "serve", "-m", run / "model", "--env-manager", "local"]
    path = f"{Path(program('mlflow')).parent}:/usr/bin:/bin"
    environment = clean_environment(
        PATH=path,
        PYTHONPATH=str(ROOT),
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_PYFUNC_INFERENCE_CONFIG='{"max_beam": 4}',
    )
    with log.open("w") as stream:
        server = psutil.Popen(
            [*command, "--port", str(port)], cwd=tmp_path, env=environment, stderr=stream
        )

    def ask(**body):
        while True:
            assert server.poll() is None, log.read_text()
            try:
                return requests.post(f"http://127.0.0.1:{port}/invocations", json=body).json()
            except requests.ConnectionError:
                time.sleep(0.2)

    try:
        assert ask(inputs=encoded) == {"predictions": expected}
        records = [{"photo": text} for text in encoded]
        assert ask(dataframe_records=records, params={"max_length": 2}) == {"predictions": short}
        controls = {"prefix": "the", "ban": ["red", "blue"], "min_length": 9, "no_repeat": 2}
        controlled = captioner.caption(photos, **controls)
        assert ask(inputs=encoded, params=controls) == {"predictions": controlled}
        assert all(text.startswith("the ") for text in controlled)
        assert "predictions" not in ask(inputs=[str(photos[0])])
        assert "predictions" not in ask(inputs=encoded, params={"beam": 5})
    finally:
        kill_family(server)
        server.wait()


def test_the_server_takes_each_of_mlflows_requests_from_clients_at_once(
    run, photos, encoded, address
):
    captioner, rows = Captioner.load(run), [{"photo": text, "id": 1} for text in encoded]
    expected, short = captioner.caption(photos), captioner.caption(photos, max_length=2)
    bodies = [
        {"inputs": encoded},
        {"inputs": {"photo": encoded}},
        {"instances": encoded},
        {"instances": rows},
        {"dataframe_records": rows},
        {"dataframe_split": {"columns": ["id", "photo"], "data": [[1, one] for one in encoded]}},
        {"inputs": encoded, "params": {"max_length": 2}},
    ]
    with ThreadPoolExecutor(len(bodies)) as clients:
        answers = list(clients.map(lambda body: requests.post(address, json=body).json(), bodies))
    assert answers == [{"predictions": one} for one in [*[expected] * 6, short]]
    table = "\ufeffphoto\r\n" + "\r\n".join(encoded)
    answer = requests.post(address, table.encode(), headers={"Content-Type": "text/csv"})
    assert answer.json() == {"predictions": expected}
    assert requests.get(address.replace("invocations", "ping")).status_code == 200


def test_a_refusal_gives_its_reason_and_no_photo_and_the_server_goes_on(encoded, address):
    photo, no_picture = encoded[0], base64.b64encode(b"text").decode()

    def with_params(**params):
        return {"inputs": [photo], "params": params}

    for body, words in [
        ({"inputs": [photo, no_picture]}, "photo 1: the file is not a picture"),
        ({"inputs": [photo, photo, 7]}, "Photo 2 is not"),
        ({"inputs": [photo] * 7}, "7 photos, and this server's limit is 6"),
        (with_params(beams=3), "Unknown parameter 'beams'. Did you mean 'beam'"),
        (with_params(**{photo: 1}), "Unknown parameter"),
        (with_params(beam=photo), "beam must be a whole number"),
        (with_params(beam=0), "beam is 0. It must be from 1"),
        (with_params(beam=5), "limit is 4"),
        (with_params(ban=["a", 1]), "ban must be text"),
        (with_params(min_length=200), "may need 800 tokens"),
        (with_params(prefix="a red", ban=["RED"]), "which is banned"),
        (with_params(max_length=10_000), "limit is 256"),
        ({"inputs": [photo], "beam": 2}, "no other but params"),
        ({"dataframe_records": [{"a": photo, "b": photo}]}, "column named 'photo'"),
        ({"dataframe_split": {"columns": ["photo"], "data": [[photo, photo]]}}, "in every row"),
        ({"dataframe_split": {"columns": ["photo"], "data": photo}}, "as its data one of rows"),
    ]:
        answer = requests.post(address, json=body)
        assert answer.status_code == 400 and words in answer.json()["message"], answer.text
        assert photo[:40] not in answer.text
    as_json, large = {"Content-Type": "application/json"}, b" " * 1_000_001
    for content in (large, iter([large])):  # The second has no stated length.
        answer = requests.post(address, content, headers=as_json)
        assert answer.status_code == 413 and "limit is 1 MB" in answer.text
    assert requests.post(address, b"{}").status_code == 415
    with socket.create_connection(("127.0.0.1", int(address.split(":")[2].split("/")[0]))) as cut:
        cut.sendall(b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Type: text/csv\r\n")
        cut.sendall(b"Content-Length: 99\r\n\r\nphoto")
    assert len(requests.post(address, json={"inputs": [photo]}).json()["predictions"]) == 1


@pytest.mark.parametrize("body", [b"", b"\xff\xfe\xfd", b"[]", b"[" * 100_000, b'{"inputs": [{}]}'])
def test_a_broken_request_is_bad_input(body):
    with pytest.raises(UserError):
        read_json(body)
    with pytest.raises(UserError):
        read_csv(body + b"\nQUJD\n")


def test_a_server_that_cannot_caption_or_listen_fails_at_its_start(run, tmp_path, paracap):
    model = shutil.copytree(run / "model", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config["extractor"] |= {"kind": "given", "name": "given"}
    (model / "config.json").write_text(json.dumps(config))
    outcome = paracap("serve", model, "--port", 0)
    assert outcome.status == 1 and "features" in outcome.err
    with pytest.raises(UserError, match="features"):
        mlflow.pyfunc.load_model(str(model))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in paracap("serve", run, "--port", taken.getsockname()[1]).err
