"""Planning a job from a model's config alone, and choosing the config with which it fits."""

import json
from pathlib import Path

import pytest

from paracap.data_shards.build.scenes import write_scenes
from paracap.trainer.training.planning import choice
from tests.hub_server import serving_hub
from tests.support import TINY_RECIPE

pytestmark = pytest.mark.slow

GIB = 2**30
VISION = {"model_type": "clip_vision_model", "hidden_size": 1024, "intermediate_size": 4096}
VISION |= {"num_hidden_layers": 24, "num_attention_heads": 16, "image_size": 336, "patch_size": 14}
SEVENTY = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
SEVENTY |= {"num_attention_heads": 64, "num_key_value_heads": 8}


@pytest.fixture(autouse=True)
def _within(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def llava(name, **text):
    """Write a folder that has nothing but a config. Llama's defaults are those of the 7B model."""
    Path(name).mkdir()
    config = {"model_type": "llava", "vision_config": VISION}
    config["text_config"] = {"model_type": "llama", "vocab_size": 32064, **text}
    Path(name, "config.json").write_text(json.dumps(config))
    return Path(name).resolve()


def test_a_dry_run_names_the_lightest_config_for_a_stated_gpu(paracap):
    seven, seventy = llava("7b"), llava("70b", **SEVENTY)

    def plan(model, gpu, ranks, *more):
        flags = ["--gpu", gpu, "--ranks", ranks, "--dry-run", "--json"]
        return paracap("train", "--from", model, *flags, *more).json

    lora = plan(seven, "H100", 1)
    (stage,) = lora["stages"]
    assert (lora["zero"], lora["precision"], stage["parameters"]) == (0, "bf16", 39_976_960)
    assert stage["bytes_per_rank"]["weights"] == pytest.approx(2 * 7.06e9 + 4 * 40e6, rel=0.01)
    assert plan(seven, "RTX4090", 1)["config"] == "zero0, with 1 sample(s) in a rank's pass"

    layers = ["--recipe", "pretrained-large"]
    assert plan(seven, "h100", 16, *layers)["zero"] == 2
    assert plan(seven, "40GB", 16, *layers)["lightest_config"].startswith("zero3,")
    whole = plan(seventy, "H100", 8, *layers, "--deepspeed_config", "zero3")
    assert not whole["fits"] and whole["lightest_config"].startswith("zero3_offload")
    (stage,) = whole["stages"]
    assert stage["bytes_per_rank"]["optimizer"] == pytest.approx(12 * 68.45e9 / 8, rel=0.01)
    assert "or one of: T4" in paracap("train", "--dry-run", "--gpu", "fast").err
    assert "Add --dry-run" in paracap("train", "--gpu", "H100").err


def test_a_job_that_cannot_fit_is_told_so_before_any_download(
    paracap, group, tmp_path, monkeypatch
):
    monkeypatch.setattr(choice, "total_memory", lambda _: 16 * GIB)
    (llava("7b") / "model.safetensors").write_bytes(b"never fetched")
    write_scenes(Path("photos"), {"train": 2, "val": 1})
    words = ["train", "--from", "team/7b", "--data", "photos/captions.json", "--images", "photos"]
    with serving_hub({"team/7b": tmp_path / "7b"}, tmp_path / "cache", monkeypatch) as hub:
        for config in ([], ["--deepspeed_config", "zero2", "--recipe", "pretrained"]):
            done = paracap(*words, *config, "--out", "run")
            assert done.status == 1 and "has room for 13.4" in done.err
            assert "ranks with that much memory each" in done.err
        assert {file for file, _ in hub.starts} == {"config.json"}
    assert not Path("run").exists()


def test_a_training_takes_smaller_passes_by_itself_if_it_must(
    small_data, paracap, group, monkeypatch
):
    words = ["train", "--recipe", TINY_RECIPE, "--data", small_data]
    words += ["--set", "stages.0.max_steps=1", "--set", "stages.1.max_steps=1"]
    roomy = paracap(*words, "--dry-run", "--json").json
    needed = max(stage["bytes_per_rank"]["total"] for stage in roomy["stages"])
    assert roomy["config"] == "zero0" and roomy["fits"]
    monkeypatch.setattr(choice, "room", lambda _: needed - 1)
    tight = paracap(*words, "--dry-run", "--json").json
    assert tight["zero"] == 0 and max(stage["passes"] for stage in tight["stages"]) > 1

    # Before the tokenizer exists, the vocabulary is taken to be large.
    monkeypatch.setattr(choice, "room", lambda _: 50_000_000)
    done = paracap(*words)
    assert done.status == 0 and "To fit the memory, the training takes zero0, with" in done.err
