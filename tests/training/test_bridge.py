"""Learning to caption from text, with a tiny SigLIP that has learned four colours."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers

from paracap import Captioner, UserError
from paracap.data_shards.format.records import Regions, Sample
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.artifacts.weights import StoredWeights
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.models.shared.bridge import BridgeSpec, BridgeStatistics
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.recipes import load_recipe
from paracap.trainer.tasks.base import TaskContext
from paracap.trainer.tasks.bridge import BridgeTask, BridgeTaskSettings
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.backbones import save_backbone
from tests.colours import COLOURS, save_siglip, sentences_about
from tests.support import CONFIG, FEATURE_SIZE, TOKENIZER, contents, stored_samples, without_times
from tests.training.mishaps import StopAfter

SMALL = ["model={width: 32, heads: 2, feed_forward: 32, encoder_layers: 1, decoder_layers: 1}"]
SMALL += ["stages.0.min_steps=60", "stages.0.schedule.warmup_steps=5", "stages.0.epochs=1"]
SMALL += ["stages.0.optimizer.learning_rate=1e-2", "stages.0.tasks.bridge.noise=0.5"]
BRIEF = [*SMALL, "stages.0.max_steps=4"]


@pytest.fixture
def learn(colours, group, tmp_path):
    def start(*settings, recipe="text-only", out="run", stop=None, config=None, **inputs):
        recipe = load_recipe(recipe, [f"bridge.extractor={colours / 'siglip'}", *settings])
        inputs = Inputs(**{"text": [colours / "lines.txt"], **inputs})
        start.report = train(recipe, inputs, tmp_path / out, config, group, stop)
        return RunFolder(tmp_path / out)

    return start


def named_colours(model, colours):
    """Return the share of the test photos whose caption names their colour."""
    photos = sorted((colours / "photos").glob("test-*.png"))
    captions = Captioner.load(model, extractor=str(colours / "siglip")).caption(photos)
    return np.mean(
        [p.stem.split("-")[1] in c.split() for p, c in zip(photos, captions, strict=True)]
    )


@pytest.mark.slow
def test_a_model_that_has_seen_no_picture_captions_photos(
    learn, colours, tmp_path, paracap, caplog
):
    run = learn(*SMALL, "bridge.stored_sentences=50")
    assert "A model needs about 5,000" in caplog.text
    model = shutil.copytree(run.model, tmp_path / "shared")
    assert named_colours(model, colours) > 0.9
    assert StoredWeights(model).shapes["bridge.sentences"] == [50, 16]
    assert "holds the vectors of 50 training sentences" in (model / "README.md").read_text()
    assert "Give --data" in paracap("evaluate", run.path).err
    scores = paracap("evaluate", run.path, "--data", colours / "data", "--no-meteor", "--json").json
    assert scores["CIDEr"] > 1
    photo = min((colours / "photos").glob("*.png"))
    assert "text alone" in paracap("explain", run.path, photo, "--out", tmp_path / "x.png").err


@pytest.mark.slow
def test_pictures_without_captions_give_the_offset(learn, colours):
    with pytest.raises(UserError, match="Give --images"):
        learn(*SMALL, "bridge.stored_sentences=0")
    run = learn(*SMALL, "bridge.stored_sentences=0", images=colours / "photos")
    assert named_colours(run.path, colours) > 0.9
    assert "bridge.sentences" not in StoredWeights(run.model)
    assert "holds the vectors" not in (run.model / "README.md").read_text()


@pytest.mark.slow
def test_text_only_validates_on_pairs_and_never_learns_from_them(learn, colours, tmp_path, paracap):
    run = learn(*BRIEF, data=colours / "data")
    assert "val/CIDEr" in run.metric_lines()[-1] and learn.report["images"] == 12
    assert not (run.path / "trained_pictures.bin").read_bytes()
    other = tmp_path / "other.csv"
    rows = (colours / "photos/captions.csv").read_text().splitlines()
    other.write_text("\n".join(r.replace("thing", "zebra") if "train" in r else r for r in rows))
    made = ["--images", colours / "photos", "--reuse", colours / "data", "--out", tmp_path / "data"]
    assert paracap("shards", other, *made).status == 0
    again = learn(*BRIEF, data=tmp_path / "data", out="again")
    assert contents(again.model) == contents(run.model)


@pytest.mark.slow
def test_text_first_adds_regions_and_resumes_exactly(learn, colours, tmp_path, paracap):
    settings = [*SMALL, "stages.1.max_steps=6", "stages.0.validation.every_steps=999"]
    first = partial(learn, *settings, recipe="text-first", data=colours / "data")
    run = first()
    assert {"loss/caption", "loss/bridge"} <= run.metric_lines()[-1].keys()
    stages = [read_config(folder) for folder in sorted(run.path.glob("stages/*"))]
    assert [one["architecture"]["bridge"]["reads_regions"] for one in stages] == [False, True]
    assert named_colours(run.path, colours) > 0.9
    photo = min((colours / "photos").glob("*.png"))
    words = paracap("explain", run.path, photo, "--out", tmp_path / "x.png", "--json").json["words"]
    assert len(words[0]["weights"]) == len(words[0]["boxes"])
    with pytest.raises(StoppedError):
        first(out="stopped", stop=StopAfter(63))
    resumed = first(out="stopped")
    assert contents(resumed.model) == contents(run.model)
    assert without_times(resumed) == without_times(run)

    short = "stages.0.max_steps=1"
    tuned = learn(
        short, recipe="finetune", out="tuned", data=colours / "data", text=[], start=run.path
    )
    assert tuned.start_scores("self_critical")["CIDEr"] > 1
    assert named_colours(tuned.path, colours) > 0.9


@pytest.mark.slow
def test_empty_and_repeated_lines_change_nothing(learn, colours, tmp_path):
    lines = (colours / "lines.txt").read_text().splitlines()
    (messy := tmp_path / "messy.txt").write_text("\r\n\r\n".join([*lines, " ", *lines[:30]]))
    clean = learn(*BRIEF)
    assert contents(learn(*BRIEF, text=[messy], out="messy").model) == contents(clean.model)
    messy.write_text("\n".join(lines[5:]))
    with pytest.raises(UserError, match=r"has changed since.*give --text .*messy/text"):
        learn(*BRIEF, text=[messy], out="messy")


@pytest.mark.slow
def test_vectors_are_the_towers_own_and_their_work_divides_and_resumes(colours, tmp_path, paracap):
    sets = [sentences_about(colour)[n : n + 3] for colour in COLOURS for n in (0, 3)]
    sets[0][0] = " ".join(["Red thing"] * 20)
    (file := tmp_path / "sets.jsonl").write_text("\n".join(map(json.dumps, sets)))
    words = ["shards", file, "--text", "--vectors", 2, "--extractor", colours / "siglip"]
    words += ["--shard-size", 3, "--out"]
    whole = paracap(*words, tmp_path / "whole")
    assert "1 sentence(s) are longer than the text tower's 12 tokens" in whole.err
    for part in ("2/2", "1/2"):
        assert paracap(*words, tmp_path / "parts", "--part", part).status == 0
    assert stored_samples(tmp_path / "parts") == stored_samples(tmp_path / "whole")
    assert "0 picture(s) are new" in paracap(*words, tmp_path / "parts").err
    assert paracap("inspect", tmp_path / "whole", "--html", tmp_path / "x.html").status == 0

    siglip = transformers.SiglipModel.from_pretrained(colours / "siglip")
    tokenizer = transformers.AutoTokenizer.from_pretrained(colours / "siglip")
    split = Dataset(tmp_path / "whole").split("train")
    for sample in split.stored(range(len(split)), True):
        assert sample.captions in sets
        texts = [text.lower() for text in sample.captions[:2]]
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=12)["input_ids"]
        expected = siglip.text_model(torch.tensor(tokens)).pooler_output.detach().numpy()
        np.testing.assert_allclose(sample.regions.features, expected, atol=5e-3, rtol=2e-3)


@pytest.mark.slow
def test_inputs_that_do_not_fit_the_bridge_are_refused_before_any_work(
    learn, colours, small_data, tmp_path, paracap
):
    save_backbone("vit", tmp_path / "vit")
    save_siglip(tmp_path / "other", steps=0)
    text = ["shards", colours / "lines.txt", "--text", "--out"]
    assert paracap(*text, tmp_path / "plain").status == 0
    assert (
        paracap(*text, tmp_path / "alien", "--vectors", 1, "--extractor", tmp_path / "other").status
        == 0
    )
    for settings, inputs, words in [
        ([], {"text": []}, "Give --text"),
        ([], {"recipe": "text-first"}, "Give --data"),
        ([f"bridge.extractor={tmp_path / 'vit'}"], {}, "no text tower.*siglip2"),
        (["bridge.extractor=null"], {"data": small_data}, "scenes has no text tower"),
        ([], {"data": small_data}, "scenes has no text tower"),
        ([], {"text": [tmp_path / "plain"]}, "holds no vectors.*--vectors 2"),
        ([], {"text": [tmp_path / "alien"], "data": colours / "data"}, "with one SigLIP"),
        ([], {"data": tmp_path / "alien"}, "holds text alone"),
    ]:
        with pytest.raises(UserError, match=words):
            learn(*settings, **inputs)
        assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_dry_run_counts_the_steps_of_a_text_file(colours, paracap):
    named = ["--set", f"bridge.extractor={colours / 'siglip'}", "--set", "stages.0.min_steps=0"]
    words = ["train", "--recipe", "text-only", "--text", colours / "lines.txt", *named]
    (stage,) = paracap(*words, "--dry-run", "--json").json["stages"]
    assert (stage["steps_per_epoch"], stage["steps"]) == (3, 30)


def test_the_source_is_a_noisy_sentence_and_the_targets_are_its_paraphrases():
    chance = np.random.default_rng(0)
    mean, vectors = chance.normal(size=FEATURE_SIZE), chance.normal(size=(2, FEATURE_SIZE))
    statistics = BridgeStatistics(mean.astype("f") / 9, None, vectors.astype("f"))
    spec = JointSpec(
        CONFIG, TOKENIZER, FEATURE_SIZE, BridgeSpec(3, 1.0, 2, False, False, statistics)
    )
    task = BridgeTask(BridgeTaskSettings(noise=0.5), TaskContext(spec, None, 6, list))
    regions = Regions(vectors.astype(np.float16), np.zeros((2, 4), np.float32))
    texts = [" w1", " w2 w2", " w3 w3 w3"]
    sets = [Sample(number, "", (0, 0), texts, regions) for number in range(400)]
    batch = task.prepare(sets, 0)
    is_second = (batch.source.vectors.numpy() == regions.features[1]).all(1)
    lengths = np.sort(np.reshape(batch.targets.lengths, (400, 2)))
    assert 150 < is_second.sum() < 250
    assert (lengths == np.where(is_second[:, None], [2, 4], [3, 4])).all()
    assert batch.source.noise.square().sum(1).mean().sqrt() == pytest.approx(0.5, rel=0.05)
    assert torch.equal(task.prepare(sets[7:9], 0).source.noise, batch.source.noise[7:9])
    lone = Sample(0, "", (0, 0), texts[2:], Regions(regions.features[:1], regions.boxes[:1]))
    assert task.prepare([lone], 0).targets.lengths == [4]

    model, seen = spec.build(), []
    model.bridge.projection.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.encode(batch.source)
    unit = regions.features[int(is_second[0])].astype("f")
    centred = unit / np.linalg.norm(unit) - statistics.text_mean
    expected = centred / np.linalg.norm(centred) + batch.source.noise[0].numpy()
    np.testing.assert_allclose(seen[0][0] / FEATURE_SIZE**0.5, expected, atol=1e-5)


@pytest.mark.slow
def test_a_study_gives_the_bridge_no_caption_of_a_paired_picture(colours, tmp_path, paracap):
    rows = [["image", "caption", "split"]]
    for number, photo in enumerate(sorted((colours / "photos").glob("*.png"))):
        split, colour, _ = photo.stem.split("-")
        rows += [[photo.name, f"{text} {number}", split] for text in sentences_about(colour)[:2]]
    (file := tmp_path / "captions.csv").write_text("\n".join(map(",".join, rows)))
    pictures = ["--images", colours / "photos", "--reuse", colours / "data"]
    vectors = ["--text", "--vectors", 1, "--extractor", colours / "siglip"]
    for name, flags in (("data", pictures), ("text", vectors)):
        assert paracap("shards", file, *flags, "--out", tmp_path / name).status == 0
    settings = [*BRIEF, "stages.1.max_steps=1", "data.paired_images=5"]
    setup = {"name": "a", "recipe": "text-first", "text": "sets", "set": settings}
    (study := tmp_path / "study.yaml").write_text(
        json.dumps({"setups": [setup], "cells": [{"name": "a"}]})
    )
    words = ["study", study, "--seeds", 0, "--no-meteor", "--data", tmp_path / "data"]
    outcome = paracap(*words, "--data", f"sets={tmp_path / 'text'}", "--out", tmp_path / "out")
    assert outcome.status == 0 and "5 of the 24 training sets" in outcome.err
    assert RunFolder(tmp_path / "out/runs/a.0").left_out_sets() == [[0, 1, 2, 3, 4]]


def test_regions_begin_without_changing_what_the_text_has_taught():
    bridge = BridgeSpec(2, 100.0, 0, True)
    specs = (
        JointSpec(CONFIG, TOKENIZER, FEATURE_SIZE, replace(bridge, reads_regions=reads))
        for reads in (False, True)
    )
    features = np.random.default_rng(0).normal(size=(2, 4, FEATURE_SIZE)).astype(np.float16)
    pictures = [
        Regions(one[:count], np.zeros((count, 4), "f"))
        for one, count in zip(features, (4, 2), strict=True)
    ]
    found = []
    for spec in specs:
        torch.manual_seed(0)
        model = spec.build().eval()
        found.append(
            model.start(model.encode(spec.collator.pictures(pictures)), 1).step(
                torch.tensor([1, 1])
            )
        )
    torch.testing.assert_close(*found)
