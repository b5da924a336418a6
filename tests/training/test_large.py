"""Models that no rank holds whole, their export in pieces, and a vision side that trains."""

import json
import resource
import shutil
from pathlib import Path

import pytest
import torch
import webdataset

from paracap import Captioner
from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.vision_language import storing
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.decoding import Augmentation, decode_pictures
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.artifacts.weights import StoredWeights
from paracap.trainer.bench.random_models import TINY, save_idefics3, transformers_model
from paracap.trainer.commands import main
from paracap.trainer.engine.engine import Engine
from paracap.trainer.training import train as training
from tests.pretrained_models import FAMILIES, WORDS
from tests.support import ROOT, TINY_RECIPE, deepspeed_command, run_to_end
from tests.training.large_cases import run_case

pytestmark = pytest.mark.long

FP32 = {"bf16": {"enabled": False}, "fp16": {"enabled": False}}
DEEP = TINY | {"text": TINY["text"] | {"num_hidden_layers": 4}}
OPTIMIZER = "optimizer: {name: radam, learning_rate: 0.05, weight_decay: 0.1}"
# Three pictures in batches of two, and one for validation, leave the second rank idle at times.
MIXED = f"{{name: mixed, max_steps: 3, {OPTIMIZER}, validation: {{every_steps: 9}}, tasks: "
MIXED += "{caption: {batch: 2}, reconstruction: {batch: 1}}}"
TEXT = f"{{name: text, max_steps: 1, {OPTIMIZER}, tasks: {{reconstruction: {{batch: 2}}}}}}"
REWARD = "{name: reward, max_steps: 1, validation: {monitor: CIDEr}, tasks: "
REWARD += "{self_critical: {batch: 3, samples: 2}}}"
CONSTRAINED = (
    f"{{name: mixed, max_steps: 3, {OPTIMIZER}, tasks: {{caption: {{constraint: {{}}}}}}}}"
)
SHORT = ["decoding.max_length=2", "data.captions_per_image=2"]
BF16_FROZEN = ["pretrained.train=lora", "pretrained.lora_rank=2", "running.frozen_weights=bf16"]
TOWER = ["pretrained={train: language_model, vision: tower}", "data.augment={crop: 0.8}"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, group):
    """A base model, and shards of four photos: with its vectors, and with the pictures."""
    folder = tmp_path_factory.mktemp("large")
    write_scenes(folder / "photos", {"train": 3, "val": 1})
    save_idefics3(DEEP, WORDS, folder / "base")
    for store in ("vectors", "pictures"):
        flags = ["--extractor", folder / "base", "--store", store, "--out", folder / store]
        assert main(list(map(str, [*shards_of(folder), *flags]))) == 0
    (folder / "zero0.json").write_text(json.dumps(FP32))
    return folder


def shards_of(folder):
    return ["shards", folder / "photos/captions.json", "--images", folder / "photos"]


def zero3(folder, name, shipped="zero3", **changes):
    """Return a shipped config whose buckets have shrunk with the model."""
    config = json.loads((ROOT / f"ds_configs/{shipped}.json").read_text()) | FP32 | changes
    for key, size in config["zero_optimization"].items():
        if isinstance(size, float):
            config["zero_optimization"][key] = max(size / 5000, 100)
    (folder / f"{name}.json").write_text(json.dumps(config))
    return str(folder / f"{name}.json")


@pytest.fixture(scope="module")
def cases(folder, small_data):
    def case(data, stages, settings, config=None, start=folder / "base"):
        return {
            "data": str(folder / data),
            "start": start and str(start),
            "recipe": "pretrained" if start else TINY_RECIPE,
            "settings": [f"stages=[{', '.join(stages)}]", *SHORT, *settings],
            "config": config or zero3(folder, "zero3"),
        }

    autocast = {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}
    deep = ["model.encoder_layers=3", "model.decoder_layers=3"]
    return {
        "lora": case("vectors", [MIXED, REWARD], BF16_FROZEN),
        "tower": case("pictures", [TEXT, MIXED], [*TOWER, "running.activation_checkpointing=true"]),
        "papers": case(small_data, [TEXT, CONSTRAINED], deep, start=None),
        "offloaded": case(
            "pictures",
            [MIXED.replace("max_steps: 3", "max_steps: 1")],
            ["pretrained={train: lora, lora_rank: 2, vision: connector}"],
            zero3(folder, "offloaded", "zero3_offload", **autocast),
        ),
    }


@pytest.fixture(scope="module")
def launched(folder, cases, group):
    # This one begins here without ZeRO, and the ranks resume it.
    run_case(cases["lora"], folder / "lora", str(folder / "zero0.json"), group, stop=1)
    (folder / "cases.json").write_text(json.dumps(cases))
    command = deepspeed_command(2, ROOT / "tests/training/large_cases.py", "cases.json")
    run_to_end(command, folder, PYTHONPATH=str(ROOT), OMP_NUM_THREADS="1")
    return folder


@pytest.fixture(autouse=True)
def _within(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mixed_stage(run):
    return dict(StoredWeights(next(run.glob("stages/*-mixed"))))


@pytest.mark.parametrize("name", ["lora", "tower", "papers", "offloaded"])
def test_no_rank_ever_holds_half_of_the_model(launched, name):
    size = StoredWeights(launched / name / "model").count()
    for rank in (0, 1):
        assert 0 < json.loads((launched / f"{name}.{rank}.json").read_text())["most"] < size / 2


@pytest.mark.parametrize("name", ["lora", "tower", "papers"])
def test_zero_3_gives_the_weights_and_captions_of_one_plain_rank(launched, cases, group, name):
    report = run_case(cases[name], Path("plain"), str(launched / "zero0.json"), group)
    ours, theirs = mixed_stage(launched / name), mixed_stage(Path("plain"))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    if name == "lora":  # Its last stage samples, which depends on the rank.
        assert max(ours[key].abs().max() for key in ours if "lora_B" in key) > 1e-3
        return
    before = StoredWeights(launched / name / "stages/01-text")
    moved = [key for key in ours if (ours[key] - before[key]).abs().max() > 1e-3]
    assert any(("vision_model" if name == "tower" else "encoder") in key for key in moved)
    assert json.loads((launched / f"{name}.0.json").read_text())["samples"] == report["samples"]


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "idefics3"])
def test_every_other_family_trains_and_decodes_with_partitioned_weights(
    folder, cases, group, vision_language_model, family
):
    start, stage = str(vision_language_model(family)), MIXED.replace("max_steps: 3", "max_steps: 2")
    train = "lora" if family == "qwen3_5" else "layers"
    settings = [f"stages=[{stage}]", *SHORT, f"pretrained={{train: {train}, vision: tower}}"]
    settings.append("running.activation_checkpointing=true")
    case = cases["tower"] | {"start": start, "settings": settings}
    for config in ("zero0", "zero3"):
        run_case(case, Path(config), str(folder / f"{config}.json"), group)
    torch.testing.assert_close(*map(mixed_stage, map(Path, ("zero3", "zero0"))), atol=1e-5, rtol=0)


def test_an_export_in_pieces_loads_in_transformers_but_not_without_a_piece(launched, paracap):
    model, photo = launched / "tower/model", next(launched.glob("photos/*/*.png"))
    assert len(list(model.glob("model-*-of-*.safetensors"))) > 3
    loaded = transformers_model(model)
    for key, weight in mixed_stage(launched / "tower").items():
        assert torch.equal(loaded.get_parameter(key.removeprefix("network.")), weight)
    stage = launched / "tower/stages/02-mixed"
    assert Captioner.load(model).candidates(photo) == Captioner.load(stage).candidates(photo)
    assert not (launched / "offloaded/model/adapter").exists()  # It would lack the connector.
    for name in ("tower", "papers"):
        copy = shutil.copytree(launched / name / "model", Path(name))
        assert paracap("caption", copy, photo).status == 0
        min(copy.glob("model-*")).unlink()
        assert "again" in paracap("caption", copy, photo).err


def test_a_checkpoint_names_its_base_and_refuses_another(folder, cases, group, monkeypatch):
    arguments = cases["lora"], Path("run"), str(folder / "zero0.json"), group
    run_case(*arguments, stop=1)
    (record,) = Path("run").glob("checkpoints/*/record.json")
    base = json.loads(record.read_text())["state"]["base"]
    assert base == read_config(Path("run/stages/01-mixed"))["architecture"]["base"]
    assert base["weights"] == StoredWeights(folder / "base").checksum()
    other = property(lambda _: base | {"weights": "other"})
    monkeypatch.setattr("paracap.trainer.models.pretrained.model.PretrainedSpec.base_record", other)
    with pytest.raises(UserError, match="Put the original model back"):
        run_case(*arguments)


def training_words(folder, data="vectors"):
    short = [f"stages=[{MIXED}]", *SHORT, "running.save_every_minutes=1e-9"]
    words = ["train", "--from", folder / "base", "--data", folder / data, "--out", "run"]
    return [*words, *(word for pair in short for word in ("--set", pair))]


def test_a_run_resumes_after_memory_ran_out_and_after_the_disk_filled(folder, paracap, monkeypatch):
    step, export, steps = Engine.step, training.export, iter(range(9))

    def greedy_step(*arguments):
        return torch.empty(2**60, dtype=torch.uint8) if next(steps) == 2 else step(*arguments)

    def cramped_export(*arguments):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            export(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(Engine, "step", greedy_step)
    failed = paracap(*training_words(folder))
    assert failed.status == 1 and "Rank 0 has run out of memory. Add --dry-run" in failed.err
    monkeypatch.setattr(training, "export", cramped_export)
    failed = paracap(*training_words(folder))
    assert "step000000002" in failed.err and "run/model.partial/" in failed.err
    assert "safetensors.partial: File too large. Raise the limit" in failed.err
    assert failed.status == 1 and not list(Path("run").glob("model*"))
    monkeypatch.setattr(training, "export", export)
    assert paracap(*training_words(folder)).status == 0
    # A kill may leave a folder that lacks only its last files.
    shutil.copytree("run/model", "run/model.partial")
    assert "an unfinished export" in paracap("inspect", "run/model.partial").err


def test_shards_of_pictures_open_with_plain_webdataset_and_serve_any_pretrained_model(
    folder, paracap
):
    tars = webdataset.WebDataset(str(folder / "pictures/train-000000.tar"), shardshuffle=False)
    rows = list(tars.decode("pil"))
    assert len(rows) == 3 and all(min(row["jpg"].size) == 32 for row in rows)
    assert all(row["json"]["captions"] for row in rows)
    assert paracap("inspect", folder / "pictures", "--verify", "--html", "page.html").status == 0
    assert (
        paracap(
            "evaluate",
            folder / "base",
            "--data",
            folder / "pictures",
            "--split",
            "val",
            "--no-meteor",
            "--max-length",
            2,
        ).status
        == 0
    )
    refused = paracap(*training_words(folder), "--set", "pretrained.vision=connector")
    assert "--store pictures" in refused.err
    assert "a pretrained model" in paracap("train", "--data", folder / "pictures").err


def test_vectors_that_are_too_large_give_way_to_pictures(folder, paracap, monkeypatch):
    monkeypatch.setattr(storing, "LARGEST_VECTORS", 100)
    flags = [*shards_of(folder), "--extractor", folder / "base"]
    assert "so the shards hold the pictures" in paracap(*flags, "--out", "chosen").err
    assert paracap(*flags, "--store", "vectors", "--out", "asked").status == 0
    for ours, same in (("chosen", "pictures"), ("asked", "vectors")):
        assert Dataset(ours).manifest.fingerprint == Dataset(folder / same).manifest.fingerprint


def test_augmentation_depends_on_the_seed_and_the_sample_alone(folder):
    samples = list(Dataset(folder / "pictures").split("train").stored(range(3), True))

    def pixels(augmentation, seed, some=samples):
        return [one.regions.picture.tobytes() for one in decode_pictures(some, augmentation, seed)]

    assert pixels(Augmentation(), 1) == pixels(Augmentation(), 2)
    for change in ({"crop": 0.5}, {"flip": True}, {"brightness": 0.5}, {"contrast": 0.5}):
        varied = Augmentation(**change)
        assert pixels(varied, 1)[1:] == pixels(varied, 1, samples[1:])
        assert len({tuple(pixels(varied, seed)) for seed in range(5)}) > 1
