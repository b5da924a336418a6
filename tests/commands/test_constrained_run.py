"""A run with the constraint on the generated scenes: its alignment, pictures and ensembles."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file

from paracap import Captioner, UserError
from paracap.data_shards.build.scenes import make_scene
from paracap.trainer.recipes import load_recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.backbones import save_backbone
from tests.support import ROOT, tiny_recipe

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(group, tmp_path_factory):
    folder = tmp_path_factory.mktemp("constrained")
    train(load_recipe(str(ROOT / "tests/constrained.yaml")), Inputs(), folder, "zero2", group)
    return folder


@pytest.fixture
def data(run):
    return run / "scenes/shards"


@pytest.fixture
def photo(run):
    return run / "scenes/pictures/test/03200.png"


def test_pointing_is_far_above_both_baselines(run, data, paracap, tmp_path):
    flags = ["--data", data, "--histogram", tmp_path / "pixels.png", "--json"]
    constraint, attention = paracap("pointing", run, run / "model", *flags).json
    assert (constraint["method"], attention["method"]) == (
        "the constraint's alignment",
        "the decoder's attention",
    )
    assert constraint["best_region"] > 0.65  # With both losses off it is near 0.4.
    assert max(constraint["random_region"], constraint["picture_centre"]) < 0.4
    assert len(constraint["pixels"]) == 20
    assert Image.open(tmp_path / "pixels.png").width > 500


def test_the_first_stage_reconstructs_and_the_export_holds_no_text_side(run):
    scores = [
        line["val/reconstruction"]
        for line in RunFolder(run).metric_lines()
        if "val/reconstruction" in line
    ]
    assert scores[-1] > 0.9
    parts = {name.split(".")[0] for name in load_file(run / "model/model.safetensors")}
    assert parts == {"image_embedding", "encoder", "decoder"}
    assert len(list(run.glob("samples/caption-*-1.jpg"))) == 3


def test_explain_draws_a_panel_for_each_word(run, photo, paracap, tmp_path):
    out = tmp_path / "why.png"
    own = paracap("explain", run, photo, "--out", out, "--json").json
    assert own["caption"] == Captioner.load(run).caption(photo)
    assert [row["word"] for row in own["words"]] == own["caption"].split()
    assert np.asarray(Image.open(out)).std() > 30
    given = paracap(
        "explain",
        run / "model",
        photo,
        "--out",
        out,
        "--caption",
        make_scene(3200).captions()[3],
        "--json",
    ).json
    assert (own["method"], given["method"]) == (
        "the constraint's alignment",
        "the decoder's attention",
    )
    assert all(
        sum(row["weights"]) == pytest.approx(1) and len(row["boxes"]) == 3 for row in given["words"]
    )
    assert "the photo itself" in paracap("explain", run, photo, "--out", photo).err


def test_features_without_boxes_cannot_be_explained(run, photo, paracap, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config["extractor"]["boxes"] = False
    (model / "config.json").write_text(json.dumps(config))
    assert "have no boxes" in paracap("explain", model, photo, "--out", tmp_path / "why.png").err
    assert not (tmp_path / "why.png").exists()


def test_curves(run, paracap, tmp_path):
    (curves,) = paracap("curves", run, "--out", tmp_path / "curves.png", "--json").json.values()
    assert [epoch for epoch, _ in curves["CIDEr"]] == [1, 2, 3]
    assert Image.open(tmp_path / "curves.png").width > 500
    assert "run.json is missing" in paracap("curves", tmp_path, "--out", tmp_path / "x.png").err
    shutil.copy(run / "run.json", tmp_path)
    refused = paracap("curves", tmp_path, "--out", tmp_path / "x.png")
    assert "no step with the constraint" in refused.err


def test_ensembles_of_other_decoders_and_extractors(run, data, photo, group, paracap, tmp_path):
    def member(name, *settings, data=data):
        short = [
            "stages.text.max_steps=1",
            "stages.pictures.max_steps=1",
            "stages.pictures.validation.images=4",
        ]
        train(tiny_recipe(*short, *settings), Inputs(data), tmp_path / name, "zero2", group)
        return tmp_path / name

    save_backbone("vit", tmp_path / "vit")
    inputs = [run / "scenes/pictures/captions.json", "--images", run / "scenes/pictures"]
    paracap("shards", *inputs, "--extractor", tmp_path / "vit", "--out", tmp_path / "grids")
    updown = member("updown", "model.decoder=updown")
    att2in = member("att2in", "model.decoder=att2in", data=tmp_path / "grids")

    # Two untrained members flatten the probabilities, but the trained one still decides.
    (alone,), (together,) = (
        Captioner.load(models).candidates(photo) for models in (run, [run, updown, att2in])
    )
    assert together.log_probability < alone.log_probability - 1
    assert paracap("caption", run, updown, att2in, photo, "--json").json == [
        {"file": str(photo), "caption": together.text}
    ]
    flags = ["--data", data, "--no-meteor", "--json"]
    assert paracap("evaluate", updown, run, *flags).json["CIDEr"] > 3
    assert "another extractor" in paracap("evaluate", run, att2in, *flags).err
    with pytest.raises(UserError, match="different tokenizers"):
        Captioner.load([run, member("pieces", "tokenizer.kind=bpe")])
