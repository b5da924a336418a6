"""An exported model in the places where users take it: a report, mlflow, the hub, new data."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from paracap import Captioner, UserError
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.recipes import load_recipe
from paracap.trainer.text import load_tokenizer
from paracap.trainer.text.tokenizer import UNK
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.train import train
from tests.browser import MARKUP, browser_page, needs_browser
from tests.hub_server import serving_hub

pytestmark = pytest.mark.slow


@needs_browser
def test_the_report_sorts_and_keeps_text_as_text_in_a_browser(run, small_data, tmp_path, paracap):
    samples = list(Dataset(small_data).split("val").texts())
    other = [{"image_id": sample.id, "caption": sample.captions[0]} for sample in samples]
    other[0]["caption"] = MARKUP
    (tmp_path / "other.json").write_text(json.dumps(other))
    words = ["evaluate", run, "--split", "val", "--no-meteor", "--html", tmp_path / "page.html"]
    pictures = ["--images", small_data.parent / "pictures"]
    scores = paracap(*words, *pictures, "--beside", tmp_path / "other.json", "--json").json

    with browser_page() as page:
        asked = []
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
        assert [url for url in asked if not url.startswith("data:")] == [page.url]

    (tmp_path / "other.json").write_text(json.dumps(other[1:]))
    assert "has no caption for image" in paracap(*words, "--beside", tmp_path / "other.json").err
    assert "is no page of `evaluate`" in paracap(*words[:-1], tmp_path / "other.json").err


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
