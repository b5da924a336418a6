"""What `make train` runs, at its full size, and then all that a user does with its model."""

import json
import os
import random
import re
import shlex
import shutil
import sys
from dataclasses import replace

import pytest
from mlflow import MlflowClient
from PIL import Image
from safetensors.torch import load_file

from paracap import Captioner, UserError
from paracap.data_shards.build.scenes import COLOURS, SHAPES, make_scene
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.model_folder import load_model
from paracap.trainer.evaluation.split_scores import caption_split, score_captioned
from tests.support import ROOT, program, run_to_end

pytestmark = pytest.mark.slow
THING = re.compile(rf"({'|'.join(COLOURS)}) ({'|'.join(SHAPES)})")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    for name in ("trainer", "ds_configs"):
        (folder / name).symlink_to(ROOT / name)
    recipe = re.search(r"\t(deepspeed .*) \$\(ARGS\)", (ROOT / "Makefile").read_text())[1]
    assert recipe == "deepspeed trainer/main.py --deepspeed_config ds_configs/zero2.json"
    done = run_to_end([program("deepspeed"), *recipe.split()[1:]], folder, HF_HUB_OFFLINE="1")
    (folder / "printed").write_text(done.stdout)
    (folder / "logged").write_text(done.stderr)
    return folder


@pytest.fixture
def run(home):
    return home / "runs/scenes"


@pytest.fixture
def photos(run):
    return sorted(run.glob("scenes/pictures/test/*.png"))


def is_true(caption, scene):
    """Whether the caption names exactly the objects of the scene."""
    return sorted(THING.findall(caption)) == sorted((t.colour, t.shape) for t in scene.things)


def test_captions_are_right_about_new_scenes(run):
    scenes = [make_scene(number) for number in range(1_000_000, 1_000_200)]
    captions = Captioner.load(run).caption(scene.draw() for scene in scenes)
    true = [[text.lower().rstrip(".") for text in scene.captions()] for scene in scenes]
    assert sum(caption in five for caption, five in zip(captions, true, strict=True)) >= 190


def test_shuffled_pictures_make_the_captions_much_worse(run):
    model, split = load_model(run / "model"), Dataset(run / "scenes/shards").split("test")
    right = list(caption_split([model], split, range(200), model.decoding))
    others = caption_split([model], split, random.Random(0).sample(range(200), 200), model.decoding)
    wrong = [
        replace(image, caption=other.caption) for image, other in zip(right, others, strict=True)
    ]
    assert score_captioned(wrong).values["CIDEr"] < score_captioned(right).values["CIDEr"] / 4
    assert sum(is_true(image.caption, make_scene(image.id)) for image in right) >= 190
    assert sum(is_true(image.caption, make_scene(image.id)) for image in wrong) <= 10


def test_it_says_what_it_does_and_its_next_steps_work(home, paracap, monkeypatch):
    logged = (home / "logged").read_text()
    assert (
        logged.index("Precision: ")
        < logged.index("Stage paraphrase")
        < logged.index("Stage caption")
    )
    printed = (home / "printed").read_text()
    assert "model:  " in printed
    assert "CIDEr" in printed
    monkeypatch.chdir(home)
    caption, evaluate = re.findall(r"^  paracap ((?:caption|evaluate) .*)", printed, re.MULTILINE)
    assert THING.search(paracap(*shlex.split(caption)).out)
    scores, _ = paracap(*shlex.split(evaluate), "--no-meteor").out.split("novel")
    assert "CIDEr" in scores and scores in printed


def test_mlflow_has_one_run_with_everything(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    client = MlflowClient()
    (run,) = client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()]
    )
    assert run.data.params["stages.caption.transfer"] == "both"
    wanted = {"loss/paraphrase", "loss/caption", "learning_rate", "tokens_per_second", "val/CIDEr"}
    assert wanted | {"final/test/CIDEr"} <= run.data.metrics.keys()
    files = {
        f.path
        for name in ("model", "samples")
        for f in client.list_artifacts(run.info.run_id, name)
    }
    assert {
        "model/model.safetensors",
        "samples/caption-0000125.txt",
        "samples/caption-0000125-1.jpg",
    } <= files


def test_evaluate_writes_results_that_score_reads(run, paracap, tmp_path):
    data, out = run / "scenes/shards", tmp_path / "results.json"
    flags = ["--no-meteor", "--json"]
    scores = paracap("evaluate", run, "--data", data, "--beam", 20, "--out", out, *flags).json
    assert list(scores) == [
        "Bleu_1",
        "Bleu_2",
        "Bleu_3",
        "Bleu_4",
        "ROUGE_L",
        "CIDEr",
        "length",
        "bad_endings",
        "vocabulary",
        "novel",
    ]
    results = json.loads(out.read_text())
    assert {row["image_id"] for row in results} == set(range(3200, 3400))
    for references in (data, run / "scenes/pictures/captions.json"):
        assert paracap("score", out, references, *flags).json == dict(list(scores.items())[:6])
    out.write_text(json.dumps([*results, {"image_id": -1, "caption": "a"}]))
    assert "such as -1" in paracap("score", out, data).err
    out.write_text("my notes")
    assert "not a results file" in paracap("evaluate", run, "--data", data, "--out", out).err
    assert out.read_text() == "my notes"


def test_features_from_another_extractor_are_refused(run, paracap, small_data, tmp_path):
    data = shutil.copytree(small_data, tmp_path / "data")
    manifest = json.loads((data / "manifest.json").read_text())
    manifest["extractor"]["name"] = "other"
    (data / "manifest.json").write_text(json.dumps(manifest))
    refused = paracap("evaluate", run, "--data", data)
    assert refused.status == 1
    assert "another extractor (--extractor other)" in refused.err
    assert "Make the shards with: --extractor scenes" in refused.err


def test_a_bad_photo_is_named_and_the_others_are_captioned(run, paracap, photos, tmp_path):
    shutil.copy(photos[0], tmp_path / "b.PNG")
    (tmp_path / "a.jpg").write_text("not a picture")
    done = paracap("caption", run / "model", tmp_path, tmp_path / "gone.png", "--json")
    assert json.loads(done.out) == [
        {"file": str(tmp_path / "b.PNG"), "caption": Captioner.load(run).caption(photos[0])}
    ]
    assert done.status == 1
    assert "a.jpg: the file is not a picture" in done.err
    assert "gone.png: the picture is missing" in done.err


def test_n_best_and_sampling(run, paracap, photos):
    (row,) = paracap("caption", run, photos[0], "--n-best", 4, "--length-penalty", 0, "--json").json
    chances = [candidate["log_probability"] for candidate in row["candidates"]]
    assert len({candidate["text"] for candidate in row["candidates"]}) == 4
    assert chances == sorted(chances, reverse=True)
    captioner = Captioner.load(run)
    first, again, other = (
        captioner.caption(photos[:9], sample=True, seed=seed) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert captioner.caption([Image.new("L", (1, 1))])[0]
    for options in ({"length_penalty": 1000}, {"sample": True, "temperature": float("inf")}):
        with pytest.raises(UserError, match="It must be from"):
            captioner.caption(photos[0], **options)
    with pytest.raises(UserError, match="Did you mean 'beam'"):
        captioner.caption(photos[0], beams=2)


def test_paraphrases_keep_the_objects(run, paracap):
    sentence = "A large red circle above a small blue square."
    for model in (run, run / "model"):
        (row,) = paracap("paraphrase", model, sentence, "--json").json
        assert row["paraphrase"] != sentence.lower().rstrip(".")
        assert sorted(THING.findall(row["paraphrase"])) == [("blue", "square"), ("red", "circle")]
    assert "does not know these words: zebra" in paracap("paraphrase", run, "a red zebra").err


def test_inspect_describes_a_run_and_a_model(run, paracap):
    facts = paracap("inspect", run, "--json").json
    assert facts["finished"]
    assert list(facts["finished_stages"]) == ["paraphrase", "caption"]
    size = sum(weight.numel() for weight in load_file(run / "model/model.safetensors").values())
    assert f"parameters: {size}" in paracap("inspect", run / "model").out


def test_a_damaged_or_newer_model_is_refused(run, paracap, photos, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "model")
    os.truncate(model / "model.safetensors", 9000)
    assert "model.safetensors is missing or damaged" in paracap("caption", model, photos[0]).err
    (model / "config.json").write_text(
        (model / "config.json").read_text().replace('"version": 2', '"version": 9')
    )
    assert "format version 9" in paracap("caption", model, photos[0]).err


def test_help_loads_no_torch_and_captioning_no_deepspeed_or_mlflow(run, photos, tmp_path):
    script = f"""
import sys
from paracap.trainer.commands import build_parser, main
build_parser().format_help()
assert "torch" not in sys.modules
assert main(["caption", "{run}", "{photos[0]}"]) == 0
assert not {{"deepspeed", "mlflow"}} & sys.modules.keys()
"""
    assert THING.search(run_to_end([sys.executable, "-c", script], tmp_path).stdout)
