"""An exported model in the places where users take it: a report, mlflow, the hub, new data."""

import base64
import json
import shutil
import time
from pathlib import Path

import mlflow
import numpy as np
import psutil
import pytest
import requests
import torch
from PIL import Image
from playwright.sync_api import sync_playwright
from safetensors.torch import load_file

from paracap import Captioner, UserError
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.recipes import load_recipe
from paracap.trainer.text import load_tokenizer
from paracap.trainer.text.tokenizer import UNK
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.train import train
from tests.hub_server import serving_hub
from tests.support import ROOT, clean_environment, free_port, kill_family, program, tiny_recipe

pytestmark = pytest.mark.slow
MARKUP = '</td><script>document.title="run"</script><img src="http://127.0.0.1:9/x"> & {{ 7*7 }}'
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def run(group, small_data, tmp_path_factory):
    stage = """stages=[{name: c, epochs: 12, tasks: {caption: {batch: 8}},
        optimizer: {learning_rate: 0.02}, validation: {every_steps: 99}}]"""
    out = tmp_path_factory.mktemp("exported") / "run"
    train(tiny_recipe(stage), Inputs(small_data), out, "zero2", group)
    return out


@pytest.fixture(scope="module")
def photos(small_data):
    return sorted((small_data.parent / "pictures/val").iterdir())


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_report_sorts_and_keeps_text_as_text_in_a_browser(run, small_data, tmp_path, paracap):
    samples = list(Dataset(small_data).split("val").texts())
    other = [{"image_id": sample.id, "caption": sample.captions[0]} for sample in samples]
    other[0]["caption"] = MARKUP
    (tmp_path / "other.json").write_text(json.dumps(other))
    words = ["evaluate", run, "--split", "val", "--no-meteor", "--html", tmp_path / "page.html"]
    pictures = ["--images", small_data.parent / "pictures"]
    scores = paracap(*words, *pictures, "--beside", tmp_path / "other.json", "--json").json

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page, asked = browser.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())

        def column(number):
            return page.locator(f"#images tbody td:nth-child({number})").all_text_contents()

        assert MARKUP in column(4) and page.title().endswith("5 val images")
        assert (
            page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)")
            == [True] * 5
        )
        assert sum(map(float, column(3))) / 5 == pytest.approx(scores["CIDEr"], abs=0.005)
        rows = set(zip(*map(column, range(1, 8)), strict=True))
        for descending in (False, True):
            page.get_by_role("button", name="first minus second").click()
            gaps = list(map(float, column(6)))
            assert gaps == sorted(gaps, reverse=descending) and len(set(gaps)) == 5
        assert set(zip(*map(column, range(1, 8)), strict=True)) == rows
        assert [url for url in asked if not url.startswith(("file:", "data:"))] == []

    (tmp_path / "other.json").write_text(json.dumps(other[1:]))
    assert "has no caption for image" in paracap(*words, "--beside", tmp_path / "other.json").err
    assert "is no page of `evaluate`" in paracap(*words[:-1], tmp_path / "other.json").err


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
        PATH=path, PYTHONPATH=str(ROOT), MLFLOW_DISABLE_TELEMETRY="true"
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
        assert "predictions" not in ask(inputs=[str(photos[0])])
    finally:
        kill_family(server)
        server.wait()


def test_a_model_loads_by_its_hub_name(run, photos, tmp_path, monkeypatch):
    with serving_hub({"team/captioner": run / "model"}, tmp_path / "cache", monkeypatch) as hub:
        monkeypatch.chdir(tmp_path)
        (tmp_path / "models").mkdir()
        for misspelt in ("runs/misspelt", "models/misspelt"):
            with pytest.raises(UserError, match="is missing"):
                Captioner.load(misspelt)
        assert not hub.asked
        with pytest.raises(UserError, match="cannot be downloaded from the hub"):
            Captioner.load("team/absent")
        captions = Captioner.load("team/captioner").caption(photos)
        assert captions == Captioner.load(run).caption(photos)


@pytest.fixture(scope="module")
def new_words(small_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    text = (small_data.parent / "pictures/captions.json").read_text()
    (folder / "captions.json").write_text(text.replace('"raw": "', '"raw": "behold '))
    return folder / "captions.json"


def test_fine_tuning_keeps_the_old_words_and_learns_new_ones(
    run, new_words, small_data, photos, group, tmp_path, paracap
):
    pictures = ["--images", small_data.parent / "pictures", "--extractor", "scenes"]
    assert paracap("shards", new_words, *pictures, "--out", tmp_path / "data").status == 0

    def adapt(name, rate, *settings):
        fast = [f"stages.0.optimizer.learning_rate={rate}", "stages.0.validation.every_steps=99"]
        recipe = load_recipe("adapt", [*fast, "stages.0.schedule.warmup_steps=0", *settings])
        train(recipe, Inputs(tmp_path / "data", start=run), tmp_path / name, "zero2", group)
        return Captioner.load(tmp_path / name).caption(photos)

    assert UNK in load_tokenizer(run / "model").encode("behold")
    assert adapt("untaught", 1e-30, "stages.0.max_steps=1") == Captioner.load(run).caption(photos)
    taught = adapt("taught", 0.03, "stages.0.epochs=15", "stages.0.validation.monitor=loss")
    assert all(text.startswith("behold ") for text in taught)
    old, new = (read_config(path / "model")["decoding"] for path in (run, tmp_path / "taught"))
    assert new["max_length"] == old["max_length"] + 1


def test_another_extractor_gets_a_fresh_embedding_and_keeps_the_rest(
    run, small_data, group, tmp_path, paracap
):
    (tmp_path / "features").mkdir()
    for number in range(52):
        np.save(tmp_path / f"features/{number}.npy", np.full((2, 5), number, np.float32))
    captions, data = small_data.parent / "pictures/captions.json", tmp_path / "data"
    assert (
        paracap("shards", captions, "--features", tmp_path / "features", "--out", data).status == 0
    )
    still = ["stages.0.max_steps=1", "stages.0.optimizer.learning_rate=1e-30"]
    recipe = load_recipe("adapt", [*still, "tokenizer.min_count=999"])
    train(recipe, Inputs(data, start=run), tmp_path / "run", "zero2", group)
    before, after = (load_file(r / "model/model.safetensors") for r in (run, tmp_path / "run"))
    assert after["image_embedding.projection.weight"].shape == (16, 5)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert {name.split(".")[0] for name in changed} == {"image_embedding"}
