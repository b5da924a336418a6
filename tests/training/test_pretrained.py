"""From a caption file and a tiny vision-language model to a model that leaves as it came."""

import ast
import contextlib
import csv
import io
import json
import shutil
import sys
from pathlib import Path

import mlflow
import pytest
import torch
from safetensors.torch import load_file, save_file

from paracap import Captioner
from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.common.normalization import Normalizer
from paracap.data_shards.extractors.vision_language.tower import VisionTower
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.bench.random_models import transformers_model
from paracap.trainer.commands import main
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.recipes import load_recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.planning import default_recipe
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.hub_server import COMMIT, serving_hub
from tests.pretrained_models import FAMILIES
from tests.support import ROOT, contents, deepspeed_command, run_to_end
from tests.training.mishaps import StopAfter

pytestmark = pytest.mark.slow

SENTENCE = "a red <image> dog runs"
PROMPT = "Say the dog, in a café"


def settings(*pairs):
    return [word for pair in pairs for word in ("--set", pair)]


def learning(rate=0.02, epochs=12):
    keys = {"optimizer.learning_rate": rate, "epochs": epochs, "validation.every_steps": 12}
    return settings(*(f"stages.caption.{key}={value}" for key, value in keys.items()))


SHORT = settings("stages.caption.max_steps=2", "decoding.max_length=5")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, vision_language_model, group):
    """Twenty photos with one sentence, a base model, and a run that learned that sentence."""
    folder = tmp_path_factory.mktemp("pretrained")
    write_scenes(folder / "photos", {"all": 20})
    with (folder / "captions.csv").open("w") as stream:
        rows = [[path.name, SENTENCE] for path in sorted(folder.glob("photos/*/*.png"))]
        csv.writer(stream).writerows([["image", "caption"], *rows])
    shutil.copytree(vision_language_model("idefics3"), folder / "base")
    (folder / "base/README.md").write_text("---\nlicense: apache-2.0\n---\n")
    words = [*one_command(folder, folder / "base"), "--out", folder / "run", *learning()]
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        assert main([*map(str, words), "--set", f"pretrained.prompt={PROMPT}"]) == 0, err.getvalue()
    (folder / "printed.txt").write_text(err.getvalue() + out.getvalue())
    return folder


@pytest.fixture(autouse=True)
def _within(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def one_command(folder, start):
    data = ["--data", folder / "captions.csv", "--images", folder / "photos"]
    return ["train", "--from", start, *data]


def on_shards(folder, start=None):
    return ["train", "--from", start or folder / "base", "--data", folder / "run/data"]


def photos(folder, count=2):
    return sorted(folder.glob("photos/*/*.png"))[:count]


def weights(model):
    return load_file(Path(model) / "model.safetensors")


def changed(model, base):
    first, second = weights(base), weights(model)
    assert first.keys() == second.keys()
    return {name for name in first if not torch.equal(first[name], second[name])}


def test_one_command_learns_a_caption_and_says_it_back(folder):
    assert Captioner.load(folder / "run").caption(photos(folder)) == [SENTENCE] * 2
    printed = (folder / "printed.txt").read_text()
    assert "16 train, 3 val, 1 test" in printed and "the loss chooses the best" in printed
    assert printed.index("This should take about") < printed.index("Stage caption")
    assert "Validation before and after training: loss" in printed
    trained = changed(folder / "run/model", folder / "base")
    stored = weights(folder / "run/stages/02-caption")
    assert trained == {name.removeprefix("network.") for name in stored}
    assert len(trained) == 19 and all("text_model" in name for name in trained)


def test_the_export_names_its_base_and_licence_and_no_local_path(folder):
    model = folder / "run/model"
    card = (model / "README.md").read_text()
    assert "license: apache-2.0" in card and "Base model: base" in card and PROMPT in card
    assert read_config(model)["architecture"]["prompt"] == PROMPT
    assert not [p for p in model.rglob("*") if p.is_file() and bytes(folder) in p.read_bytes()]


def test_whoever_may_read_the_runs_record_may_read_its_weights(folder):
    files = [folder / "run/run.json", *folder.glob("run/**/*.safetensors")]
    assert len(files) > 3 and len({path.stat().st_mode for path in files}) == 1


def test_every_command_takes_the_model_and_the_untrained_one(folder, paracap, tmp_path):
    moved = shutil.copytree(folder / "run", tmp_path / "moved")
    data, base, short = ["--data", moved / "data"], folder / "base", ["--max-length", 3]
    assert paracap("evaluate", moved, "--no-meteor", "--json").json["ROUGE_L"] == 1
    assert paracap("evaluate", base, *data, "--no-meteor", "--json").json["ROUGE_L"] < 0.5
    assert paracap("compare", base, moved, *data, "--json").json["ROUGE_L"]["difference"] > 0.5
    for model in (moved, moved / "model", moved / "stages/02-caption", base):
        assert len(paracap("caption", model, *photos(folder), *short, "--json").json) == 2
        assert paracap("paraphrase", model, "a dog", *short, "--json").json[0]["paraphrase"]
        assert paracap("inspect", model).status == 0
    assert paracap("caption", moved, base, *photos(folder), *short).status == 0
    assert "cannot align" in paracap("explain", moved, *photos(folder, 1), "--out", "a.png").err
    served = mlflow.pyfunc.load_model(str(moved / "model"))
    assert served.predict([photos(folder)[0].read_bytes()]) == [SENTENCE]


def test_each_familys_export_gives_the_same_captions_without_paracap(
    folder, vision_language_model, paracap
):
    wanted, code = [], ["import sys; sys.modules['paracap'] = None"]
    shutil.copy(photos(folder)[0], "photo.jpg")
    # These captions never end, and transformers ranks beams otherwise at the length limit.
    greedy = settings("decoding.beam=1")
    for number, family in enumerate(FAMILIES):
        recipe = ["--recipe", "pretrained-lora"] if number % 2 == 0 else []
        size = settings("pretrained.resolution=16", "pretrained.tiles=true") * (not number)
        words = [*one_command(folder, vision_language_model(family)), "--out", family, *recipe]
        done = paracap(*words, *size, *learning(0.003), *SHORT, *greedy, "--json")
        progress = done.json["validation"]
        assert progress["after"]["loss"] < progress["before"]["loss"]
        assert Path(family, "model/adapter/adapter_model.safetensors").exists() == bool(recipe)
        wanted.append(Captioner.load(family).caption("photo.jpg"))
        assert Captioner.load(f"{family}/stages/02-caption").caption("photo.jpg") == wanted[-1]
    for model in [*(Path(family, "model") for family in FAMILIES), folder / "run/model"]:
        card = (model / "README.md").read_text()
        example = card.split("```python")[1].split("```")[0].replace("MODEL", str(model))
        code.append(example.replace("print(", "print(ascii(").replace("strip())", "strip()))"))
    printed = run_to_end([sys.executable, "-c", "\n".join(code)], Path()).stdout.splitlines()
    assert [Normalizer()(ast.literal_eval(line)) for line in printed] == [*wanted, SENTENCE]


def test_the_adapter_on_its_base_is_the_merged_model(folder, paracap):
    from peft import PeftModel

    lora = ["--recipe", "pretrained-lora", "--out", "run"]
    assert paracap(*on_shards(folder), *lora, *learning(), *SHORT).status == 0
    adapted = PeftModel.from_pretrained(transformers_model(folder / "base"), "run/model/adapter")
    merged = adapted.merge_and_unload().state_dict()
    trained = changed("run/model", folder / "base")
    assert len(trained) == 14 and all("text_model.layers" in name for name in trained)
    assert all(torch.equal(merged[name], weights("run/model")[name]) for name in trained)
    assert bytes(folder) not in Path("run/model/adapter/adapter_config.json").read_bytes()


@pytest.mark.parametrize(
    "first", ["", "{name: t, tasks: {reconstruction: {}}, optimizer: {learning_rate: 1}},"]
)
def test_a_model_that_is_worse_than_its_start_is_never_exported(folder, paracap, first):
    harmful = (
        f"stages=[{first} {{name: c, tasks: {{caption: {{}}}}, optimizer: {{learning_rate: 1}}}}]"
    )
    flags = settings(harmful, "stages.c.max_steps=2", "stages.0.max_steps=2")
    done = paracap(*on_shards(folder, folder / "run"), *flags, "--out", "run", "--json")
    assert done.json["validation"]["before"] == done.json["validation"]["after"]
    assert not changed("run/model", folder / "run/model")
    assert done.json["samples"][0]["caption"] == SENTENCE
    assert read_config(Path("run/model"))["architecture"]["prompt"] == PROMPT
    assert "license: apache-2.0" in Path("run/model/README.md").read_text()


EVERY_TASK = """stages=[
    {name: mixed, tasks: {caption: {batch: 3}, reconstruction: {batch: 1}}, max_steps: 6,
     optimizer: {name: radam, learning_rate: 0.1, weight_decay: 0.1}},
    {name: reward, tasks: {self_critical: {batch: 3, samples: 2}}, max_steps: 2,
     validation: {monitor: CIDEr}}]"""
LORA = [EVERY_TASK, "decoding.max_length=6", "running.log_every_steps=1"]


def test_a_run_resumes_exactly_and_moves_to_two_ranks_under_zero_3(folder, group, tmp_path):
    config = json.loads((ROOT / "ds_configs/zero3.json").read_text())
    config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
    fp32 = {"bf16": {"enabled": False}, "fp16": {"enabled": False}}
    Path("zero3.json").write_text(json.dumps(config | fp32))
    Path("zero0.json").write_text(json.dumps(fp32))

    def here(out, stop=None):
        inputs = Inputs(folder / "captions.csv", (), folder / "base", folder / "photos")
        train(load_recipe("pretrained-lora", LORA), inputs, Path(out), "zero0.json", group, stop)

    here("unbroken")
    with pytest.raises(StoppedError):
        here("resumed", StopAfter(3))
    (checkpoint,) = Path("resumed").glob("checkpoints/*/rank*")
    assert all("lora_" in name for name in load_file(checkpoint))
    shutil.copytree("resumed", "moved", ignore=lambda place, _: ["data"] * (place == "resumed"))
    here("resumed")
    assert not changed("resumed/model", "unbroken/model")

    # Its shards are gone, so the two ranks also make those again, and the same.
    words = [*one_command(folder, folder / "base")[1:], "--recipe", "pretrained-lora"]
    words += [*settings(*LORA, "running.activation_checkpointing=true"), "--out", "moved"]
    command = deepspeed_command(
        2, ROOT / "trainer/main.py", "--deepspeed_config", "zero3.json", *words
    )
    assert "Resuming from" in run_to_end(command, tmp_path, OMP_NUM_THREADS="1").stderr
    assert contents(Path("moved/data")) == contents(Path("unbroken/data"))
    ours, theirs = (weights(f"{run}/stages/01-mixed") for run in ("moved", "unbroken"))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    assert max(ours[name].abs().max() for name in ours if "lora_B" in name) > 1e-3
    assert RunFolder(Path("moved")).metric_lines()[-1]["stage"] == "reward"


def test_shards_reuse_the_vectors_of_pictures_that_other_shards_have(folder, paracap, monkeypatch):
    flags = ["shards", folder / "captions.csv", "--images", folder / "photos"]
    done = paracap(*flags, "--extractor", folder / "base", "--out", "first")
    assert f"--from {folder / 'base'}" in done.out
    monkeypatch.setattr(VisionTower, "extract", None)
    assert paracap(*flags, "--reuse", folder / "run/data", "--out", "second").status == 0
    assert Dataset("first").manifest.fingerprint == Dataset("second").manifest.fingerprint
    refused = paracap(*flags, "--reuse", "first", "--extractor", "scenes", "--out", "third")
    assert "Leave out --reuse" in refused.err


def test_the_shipped_recipes_take_text_first_and_a_reward_last(folder, paracap):
    Path("text.jsonl").write_text("".join(f'["a dog {n}", "the {n} dog"]\n' for n in range(9)))
    assert paracap("shards", "text.jsonl", "--out", "text").status == 0
    assert paracap(*on_shards(folder), "--text", "text", *SHORT, "--out", "first").status == 0
    assert list(RunFolder(Path("first")).record()["stages"]) == ["paraphrase", "caption"]
    reward = ["--recipe", "pretrained-self-critical", "--out", "second"]
    assert paracap(*on_shards(folder, "first"), *reward).status == 0
    assert RunFolder(Path("second")).metric_lines()[-1]["sample_length"] > 0


def test_a_caption_file_also_trains_the_papers_model_with_the_extractor_of_its_start(
    folder, run, paracap
):
    start = shutil.copytree(run().model, "start")  # Its run would know these photos.
    words = [*one_command(folder, start), "--recipe", "adapt", "--out", "second"]
    assert paracap(*words, *settings("stages.0.max_steps=1")).status == 0
    assert Dataset("second/data").extractor["name"] == "scenes"


def test_a_dry_run_takes_a_caption_file_and_writes_nothing(folder, paracap):
    (stage,) = paracap(*one_command(folder, folder / "base"), "--dry-run", "--json").json["stages"]
    assert stage["steps"] == 10 and not list(Path().iterdir())


def test_a_large_model_gets_lora(folder, monkeypatch):
    assert default_recipe.default_recipe(Inputs(start=folder / "base")) == "pretrained"
    monkeypatch.setattr(default_recipe, "LARGEST_WITHOUT_LORA", 1000)
    assert default_recipe.default_recipe(Inputs(start=folder / "base")) == "pretrained-lora"


def test_a_tokenizer_that_alters_text_gets_a_warning(folder, paracap):
    base = shutil.copytree(folder / "base", "base")
    tokenizer = json.loads(Path(base, "tokenizer.json").read_text())
    tokenizer["normalizer"] = {"type": "Replace", "pattern": {"String": "dog"}, "content": "Dog"}
    Path(base, "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "does not give 16 sentences back" in paracap(*on_shards(folder, base), *SHORT).err


def test_bad_input_is_refused_before_any_work(folder, small_data, vision_language_model, paracap):
    def refused(*words):
        done = paracap(*words, "--out", "run")
        assert done.status == 1 and not Path("run/data").exists()
        return done.err

    def copy(name, **config):
        path = shutil.copytree(folder / "base", Path(name))
        changed = json.loads((path / "config.json").read_text()) | config
        (path / "config.json").write_text(json.dumps(changed))
        return path

    remote = copy("remote", model_type="phi3_v", auto_map={"AutoModel": "code.Model"})
    assert "its own code, which is never run" in refused(*one_command(folder, remote))
    (copy("pickled") / "model.safetensors").rename("pickled/pytorch_model.bin")
    assert "never opens a pickle" in refused(*one_command(folder, "pickled"))
    (copy("cut") / "model.safetensors").write_bytes(b"cut off")
    assert "Fetch or copy its files again" in refused(*one_command(folder, "cut"))
    assert "Give --data your caption file" in refused(*on_shards(folder)[:3], "--data", small_data)
    assert "name, weights" in refused(*on_shards(folder, vision_language_model("gemma3")))
    assert "--resolution 16" in refused(*on_shards(folder), *settings("pretrained.resolution=16"))
    usual = one_command(folder, folder / "base")
    assert "nothing to train" in refused(*usual, "--recipe", "wen-small")
    assert "a special token" in refused(*usual, *settings("pretrained.prompt=Say <image>"))
    assert "Give --images" in refused(*usual[:5])
    assert "Give --data" in refused(*usual[:3])
    assert "--from HuggingFaceTB" in refused("train", *usual[3:], "--recipe", "pretrained")


def test_a_base_that_has_changed_or_lacks_a_weight_is_refused(folder, paracap):
    base = shutil.copytree(folder / "base", Path("base"))
    words = [*on_shards(folder, base), *SHORT, "--out", "run"]
    assert paracap(*words).status == 0
    save_file(
        {k: v for k, v in weights(base).items() if "lm_head" not in k}, base / "model.safetensors"
    )
    assert "was trained on other data" in paracap(*words).err
    assert "have changed since" in paracap("caption", "run/stages/02-caption", *photos(folder)).err
    assert "the weights lack lm_head" in paracap("caption", base, *photos(folder)).err
    assert paracap("caption", "run", *photos(folder)).status == 0


def test_a_model_comes_from_the_hub_even_if_the_download_is_cut_off(
    folder, paracap, tmp_path, monkeypatch
):
    other = tmp_path / "other"
    shutil.copytree(folder / "base", other)
    (other / "config.json").write_text('{"model_type": "blip"}')
    models = {"team/tiny": folder / "base", "team/gated": folder / "base", "team/other": other}
    with serving_hub(models, tmp_path / "cache", monkeypatch) as hub:
        hub.gated.add("team/gated")
        assert "hf auth login" in paracap(*one_command(folder, "team/gated")).err
        assert "Check the name" in paracap(*one_command(folder, "team/missing")).err
        assert "these families" in paracap(*one_command(folder, "team/other")).err
        assert {file for file, _ in hub.starts} == {"config.json"}

        hub.cut_once["model.safetensors"] = 5000
        assert paracap(*one_command(folder, "team/tiny"), *SHORT, "--out", "run").status == 0
        assert [at for file, at in hub.starts if file == "model.safetensors"] == [0, 5000]
        assert paracap("caption", "team/tiny", *photos(folder), "--max-length", 2).status == 0
    assert "base_model: team/tiny" in Path("run/model/README.md").read_text()
    assert read_config(Path("run/stages/02-caption"))["architecture"]["base"]["revision"] == COMMIT
