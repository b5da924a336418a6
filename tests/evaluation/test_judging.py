"""Scores without references, confidences and the image-text reward, by a tiny SigLIP."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from paracap import Captioner
from paracap.data_shards.extractors.judge import Judge
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.evaluation.judging import judge_captions, judged_pictures
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.colours import save_siglip
from tests.support import tiny_recipe

pytestmark = pytest.mark.slow
STAGES = """stages=[
    {name: c, tasks: {caption: {}}, epochs: 12, optimizer: {learning_rate: 1e-2},
     validation: {every_steps: 99}},
    {name: r, tasks: {self_critical: {image_text_weight: 50, kl_weight: 0.01}}, epochs: 25,
     optimizer: {learning_rate: 1e-2}, validation: {every_steps: 99, monitor: CIDEr}}]"""


@pytest.fixture(scope="module")
def run(colours, group, tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("judged") / "run")
    train(tiny_recipe(STAGES), Inputs(colours / "data"), run.path, None, group)
    return run


def test_the_scores_are_those_of_transformers_own_model(colours):
    data, judge = Dataset(colours / "data"), Judge(str(colours / "siglip"), "cpu")
    samples = list((split := data.split("test")).texts())
    captions = [one.captions[0] for one in samples]
    tokenizer = transformers.AutoTokenizer.from_pretrained(colours / "siglip")
    tokens = tokenizer(captions, padding="max_length", max_length=12, return_tensors="pt")
    pixels = torch.tensor(np.stack([Image.open(colours / "photos" / one.file) for one in samples]))
    model = transformers.SiglipModel.from_pretrained(colours / "siglip")
    found = model(tokens["input_ids"], pixels.permute(0, 3, 1, 2) / 127.5 - 1)
    expected = 2.5 * (found.text_embeds * found.image_embeds).sum(1).clip(0).mean().item()

    vectors = judged_pictures(judge, split, data.extractor, None)
    scores = judge_captions(judge, captions, vectors)
    # The three pictures of a colour have one caption, which can find only one of them first.
    assert scores == pytest.approx({"siglip_score": expected, "siglip_retrieval": 1 / 3}, abs=2e-3)
    assert judge_captions(judge, captions[:1] * 12, vectors)["siglip_retrieval"] == 1 / 12


def test_the_reward_raises_the_score_and_its_judge_does_not_evaluate(
    run, colours, paracap, tmp_path
):
    lines = [line for line in run.metric_lines() if line["stage"] == "r"]
    assert lines[-1]["image_text"] > lines[0]["image_text"] + 0.2 and lines[-1]["kl"] > 0
    words = ["--data", colours / "data", "--no-meteor", "--json"]
    assert "siglip_score" in paracap("evaluate", run.path / "stages/01-c", *words).json
    done = paracap("evaluate", run.path, *words)
    assert "siglip_score" not in done.json and "would flatter it" in done.err

    save_siglip(tmp_path / "other", steps=60)
    words += ["--judge", tmp_path / "other"]
    assert "Give --images" in paracap("evaluate", run.path, *words).err
    assert paracap("evaluate", run.path, *words, "--images", colours / "photos").json["other_score"]


def test_pictures_without_captions_get_scores(run, colours, paracap, tmp_path):
    names = [path.name for path in (colours / "photos").glob("test-*")]
    (listing := tmp_path / "test.csv").write_text("\n".join(["image", *names]))
    words = ["--images", colours / "photos", "--reuse", colours / "data"]
    assert paracap("shards", listing, *words, "--out", tmp_path / "data").status == 0
    done = paracap("evaluate", run.path / "stages/01-c", "--data", tmp_path / "data", "--json")
    assert done.json.keys() == {"siglip_score", "siglip_retrieval"}


def test_the_judge_trusts_the_right_colour_more(run, colours, paracap):
    photos = [colours / f"photos/test-{name}-0.png" for name in ("red", "green")]

    def gains(**options):
        judged, alone = (
            Captioner.load(run.path, judge=judge).candidates(photos, confidence=True, **options)
            for judge in (None, "none")
        )
        return [a[0].confidence > b[0].confidence for a, b in zip(judged, alone, strict=True)]

    assert gains(prefix="here is a red thing", max_length=5) == [True, False]
    assert gains(prefix="here is a green thing", max_length=5) == [False, True]
    rows = paracap("caption", run.path, *photos, "--confidence", "--n-best", 2, "--json").json
    assert all(0 <= row["confidence"] <= 1 and len(row["candidates"]) == 2 for row in rows)
