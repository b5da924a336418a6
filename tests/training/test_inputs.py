"""Text corpora beside the images, starting from a model, and the dry run."""

import json
import os
import shutil
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.recipes import load_recipe
from paracap.trainer.tasks.paraphrase import ParaphraseTask
from paracap.trainer.text import load_tokenizer
from paracap.trainer.text.tokenizer import UNK
from paracap.trainer.training.data import corpus, text_stats
from paracap.trainer.training.data.feed import Stream
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.mixture import Mixture
from paracap.trainer.training.data.vocabulary import choose_tokenizer
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.support import TINY_RECIPE, tiny_recipe

pytestmark = pytest.mark.slow
SETS = 30


@pytest.fixture
def text(paracap, tmp_path, small_data):
    leaked = next(Dataset(small_data).split("val").texts()).captions
    rows = [[f"zebra number {n} grazes", f"a grazing zebra called {n}"] for n in range(SETS)]
    rows = [[*row, max(leaked, key=len)] for row in rows[:3]] + rows[3:]
    return shard_text(paracap, tmp_path / "corpus", rows)


@pytest.mark.parametrize("source", ["both", "text"])
def test_a_text_task_reads_each_set_of_its_sources_once_an_epoch(
    source, text, small_data, group, tmp_path, monkeypatch, caplog
):
    seen, prepare = Counter(), ParaphraseTask.prepare

    def noting(self, samples, seed):
        seen.update(tuple(sample.captions) for sample in samples if torch.is_grad_enabled())
        return prepare(self, samples, seed)

    monkeypatch.setattr(ParaphraseTask, "prepare", noting)
    caplog.set_level("WARNING", "paracap")
    recipe = tiny_recipe(f"stages.text.tasks.paraphrase.corpus={source}")
    train(recipe, Inputs(small_data, [text]), tmp_path / "run", "zero2", group)
    sources = [text, small_data] if source == "both" else [text]
    assert seen == Counter(
        tuple(sample.captions)
        for data in sources
        for sample in Dataset(data).split("train").texts()
        if data == small_data or len(sample.captions) == 2  # Three sets hold a held-out caption.
    )
    assert UNK not in load_tokenizer(tmp_path / "run/model").encode("zebra")
    assert "3 of the 25 training sets" in caplog.text
    with pytest.raises(UserError, match=f"other data, with --text {text}"):
        train(recipe, Inputs(small_data), tmp_path / "run", "zero2", group)


@pytest.mark.parametrize(
    ("source", "given", "words"), [("text", 0, "with --text"), ("captions", 1, "reads --text")]
)
def test_a_missing_or_unread_corpus_is_refused(source, given, words, text, small_data, group):
    recipe = tiny_recipe(f"stages.text.tasks.paraphrase.corpus={source}")
    with pytest.raises(UserError, match=words):
        train(recipe, Inputs(small_data, [text] * given), text.parent / "run", "zero2", group)


def shard_text(paracap, folder, rows):
    folder.mkdir()
    (folder / "sets.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    made = paracap("shards", folder / "sets.jsonl", "--text", "--out", folder / "text")
    assert made.status == 0, made.err
    return folder / "text"


def test_no_word_of_a_set_with_a_held_out_caption_enters_the_vocabulary(
    run, small_data, paracap, tmp_path
):
    splits = [Dataset(small_data).split(name) for name in ("val", "test")]
    held_out = [text for split in splits for sample in split.texts() for text in sample.captions]
    rows = [[f" {text.upper().rstrip('.')}!", "an okapi"] for text in held_out]
    rows += [[f"zebra number {n}", "a zebra"] for n in range(SETS)]
    tokenizer = load_tokenizer(run(text=[shard_text(paracap, tmp_path / "own", rows)]).model)
    assert tokenizer.encode("okapi") == [UNK] != tokenizer.encode("zebra")


def test_a_large_corpus_of_short_sentences_does_not_shorten_the_captions(
    small_data, paracap, tmp_path
):
    rows = [[f"{letter}{n}" for letter in "abcdefghijklmnopqrst"] for n in range(2000)]
    extra = Dataset(shard_text(paracap, tmp_path / "short", rows))

    def length(*corpora):
        whole = corpus.Corpus(Mixture([small_data]), tiny_recipe().data, corpora)
        tokenizer = choose_tokenizer(None, tiny_recipe(), whole)
        return text_stats.measure_text(whole, tokenizer).usual_length

    assert length(extra) == length() > 10


@pytest.mark.parametrize("recipe", ["finetune", "adapt"])
def test_recipes_for_a_trained_model_suit_small_data(recipe, small_data, paracap):
    done = paracap("train", "--recipe", recipe, "--data", small_data, "--dry-run", "--json")
    (stage,) = done.json["stages"]
    schedule = load_recipe(recipe).stages[0].schedule
    assert stage["steps"] == 100
    assert [schedule.warmup_within(steps) for steps in (10, 1000)] == [2, 20]
    said = {"finetune": "Validation has only 5", "adapt": "With 5 validation picture(s), the loss"}
    assert said[recipe] in done.err


def test_tables_come_from_a_bounded_sample(small_data, monkeypatch):
    for module in (corpus, text_stats):
        monkeypatch.setattr(module, "COUNTED", 10)
    whole = corpus.Corpus(Mixture([small_data]), tiny_recipe().data)
    first = [sample.captions for sample in whole.pictured[0].texts()][:10]
    assert list(corpus.unpacking(whole.packed_captions())()) == first
    found = text_stats.measure_text(whole, choose_tokenizer(None, tiny_recipe(), whole))
    assert (found.sampled, found.captions) == (True, sum(map(len, first)))


@pytest.mark.parametrize(("ranks", "batch"), [(1, 7), (2, 43), (5, 3), (7, 20), (64, 50)])
def test_each_sample_counts_once_an_epoch_on_any_number_of_ranks(small_data, ranks, batch):
    class Listing:
        reads_features = False

        def prepare(self, samples, seed):
            return [sample.id for sample in samples]

    split = Dataset(small_data).split("train")
    stream = Stream(Listing(), split, split, batch, 1)

    def taken(step, ranks):
        shares = (stream.batches(step, rank, ranks, 2) for rank in range(ranks))
        return sorted(number for passes in shares for ids in passes for number in ids)

    steps = range(stream.epoch_steps, 2 * stream.epoch_steps)
    assert [taken(step, ranks) for step in steps] == [taken(step, 1) for step in steps]
    everything = sorted(number for step in steps for number in taken(step, ranks))
    assert everything == sorted(sample.id for sample in split.texts())


def test_a_training_starts_from_a_model_and_evaluate_knows_a_runs_data(
    small_data, group, tmp_path, paracap
):
    first, second = tmp_path / "first", tmp_path / "second"
    train(tiny_recipe("decoding.beam=2"), Inputs(small_data), first, "zero2", group)
    still = ["stages.0.max_steps=1", "stages.0.optimizer.learning_rate=1e-30", "model.dropout=0.3"]
    recipe = load_recipe("finetune", still)
    train(recipe, Inputs(small_data, start=first), second, "zero2", group)
    before, after = (load_file(run / "model/model.safetensors") for run in (first, second))
    torch.testing.assert_close(after, before)
    resolved = load_recipe(str(second / "recipe.yaml"))
    assert (resolved.model.width, resolved.model.dropout, resolved.decoding.beam) == (16, 0.3, 2)
    train(resolved, Inputs(small_data, start=first), second, "zero2", group)
    with pytest.raises(UserError, match="other data, with --from"):
        other = Inputs(small_data, start=first / "stages/02-pictures")
        train(resolved, other, second, "zero2", group)

    scores = paracap("evaluate", second, "--no-meteor", "--json").json
    assert scores == paracap("evaluate", first, "--data", small_data, "--no-meteor", "--json").json
    shared = shutil.copytree(second / "model", tmp_path / "shared")
    assert "Give --data" in paracap("evaluate", shared).err

    config = json.loads((first / "model/config.json").read_text())
    config["extractor"]["name"] = "another"
    (first / "model/config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"another.*--recipe adapt"):
        train(recipe, Inputs(small_data, start=first), tmp_path / "third", "zero2", group)


def test_a_last_stage_on_text_leaves_a_captioner_even_if_its_monitor_is_left_out(
    small_data, group, tmp_path, paracap
):
    left_out = "{paraphrase: {batch: 7}, reconstruction: {only_with_text: true}}"
    last = [f"stages.1.tasks={left_out}", "stages.1.validation.monitor=reconstruction"]
    recipe = tiny_recipe("stages.0.tasks={caption: {batch: 7}}", *last)
    run = tmp_path / "run"
    assert "CIDEr" in train(recipe, Inputs(small_data), run, "zero2", group)["scores"]
    assert paracap("paraphrase", run, "a red circle").status == 0
    on_text = Inputs(small_data, start=run / "model/paraphraser")
    with pytest.raises(UserError, match=r"text alone.*--recipe adapt"):
        train(load_recipe("finetune"), on_text, tmp_path / "next", "zero2", group)


def test_parts_that_the_first_model_lacks_come_from_the_seed(small_data, group, tmp_path):
    recipe = tiny_recipe("stages.0.max_steps=1", "stages.1.max_steps=1")
    train(recipe, Inputs(small_data), tmp_path / "first", "zero2", group)
    for name in "ab":
        torch.seed()
        train(recipe, Inputs(small_data, start=tmp_path / "first"), tmp_path / name, "zero2", group)
    a, b = (load_file(tmp_path / name / "model/model.safetensors") for name in "ab")
    torch.testing.assert_close(a, b, atol=0, rtol=0)


def test_a_damaged_preview_is_only_a_warning(small_data, group, tmp_path, caplog):
    data = shutil.copytree(small_data, tmp_path / "data")
    for path in data.glob("previews/*"):
        os.truncate(path, 100)
    train(tiny_recipe("stages.0.max_steps=1"), Inputs(data), tmp_path / "run", "zero2", group)
    assert "cannot be read, and is not drawn" in caplog.text


def test_a_dry_run_foretells_the_training_and_writes_nothing(small_data, group, tmp_path, paracap):
    flags = ["--recipe", TINY_RECIPE, "--data", small_data, "--out", tmp_path / "run", "--dry-run"]

    def caption_stage(*more):
        return paracap("train", *flags, *more, "--json").json["stages"][1]

    alone, shared = caption_stage(), caption_stage("--ranks", 7, "--deepspeed_config", "zero3")
    assert [paracap("train", *flags, "--ranks", n, "--json").json["zero"] for n in (1, 2)] == [0, 2]
    layers = ["--set", "model.encoder_layers=6", "--set", "model.decoder_layers=6"]
    deep = caption_stage(*layers)["bytes_per_rank"]
    lean = caption_stage(*layers, "--set", "running.activation_checkpointing=true")
    assert "Stage pictures: caption (batch 7)" in paracap("train", *flags).out
    assert os.listdir(tmp_path) == []

    train(tiny_recipe(), Inputs(small_data), tmp_path / "run", None, group)
    run, memory = RunFolder(tmp_path / "run"), alone["bytes_per_rank"]
    assert alone["steps"] == run.record()["stages"]["pictures"]
    saved = load_file(max(run.checkpoints.glob("stage02*/rank*")))
    assert 4 * alone["parameters"] + memory["optimizer"] == sum(v.nbytes for v in saved.values())
    whole = load_file(run.path / "stages/02-pictures/model.safetensors")
    assert memory["weights"] == sum(value.nbytes for value in whole.values())
    assert shared["bytes_per_rank"]["weights"] == memory["weights"] // 7
    assert 0 < shared["bytes_per_rank"]["activations"] < memory["activations"] / 2
    assert 0 < lean["bytes_per_rank"]["activations"] < deep["activations"] / 2
