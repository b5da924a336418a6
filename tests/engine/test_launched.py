"""Trainings through the real `deepspeed` launcher, on one rank and on two."""

import json
import math
import os
import shutil
import signal
import subprocess
import tarfile
import time

import psutil
import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.order import step_positions
from paracap.trainer.artifacts.model_folder import load_info, load_model
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.models.shared.joint import DECODERS as INSTALLED_DECODERS
from paracap.trainer.text import load_tokenizer
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.plugin.paracap_example import TiedDecoder
from tests.reference import literal_loss
from tests.support import (
    DECODERS,
    ROOT,
    TINY_RECIPE,
    clean_environment,
    deepspeed_command,
    kill_family,
    program,
    run_to_end,
    tiny_recipe,
)
from tests.training.mishaps import StopAfter

pytestmark = pytest.mark.long

# RAdam's first five steps are plain momentum, so a wrong scale of the gradient shows.
MIXED_STAGE = """stages=[{name: mixed, max_steps: 5,
    tasks: {caption: {batch: 14}, paraphrase: {batch: 3, weight: 0.1, average: source}},
    optimizer: {name: radam, learning_rate: 0.1, weight_decay: 0.01, clip: null}}]"""
CLIPPED = "stages.0.optimizer.clip=0.05"
MUON = ["stages.0.optimizer.name=muon", "stages.0.optimizer.learning_rate=0.01"]
LEARNING = """stages=[{name: caption, epochs: 10, tasks: {caption: {batch: 8}},
    optimizer: {learning_rate: 1e-2}, validation: {every_steps: 100}}]"""
WITH_DROPOUT = ["model.dropout=0.2", "stages.text.epochs=8", "stages.pictures.epochs=8"]
EVERY_TASK = """stages=[
    {name: text, max_steps: 2, optimizer: &plain {name: radam, learning_rate: 0.05},
     tasks: {reconstruction: {batch: 5}, paraphrase: {batch: 3}}},
    {name: caption, max_steps: 3, optimizer: *plain, tasks: {caption: {batch: 21, constraint: {}}}},
    {name: reward, max_steps: 3, optimizer: *plain, validation: {monitor: CIDEr},
     tasks: {self_critical: {batch: 21, samples: 2, baseline: greedy}}}]"""
# The second stage's one sentence a step leaves a rank idle.
BRIDGE = """stages=[
    {name: text, max_steps: 2, optimizer: &plain {name: radam, learning_rate: 0.05},
     tasks: {bridge: {batch: 5}}},
    {name: both, max_steps: 2, optimizer: *plain,
     tasks: {caption: {batch: 5}, bridge: {batch: 1}}}]"""
LAYOUTS = [
    (name, passes)
    for name in ("zero0", "zero1", "zero2", "zero3", "zero3_offload")
    for passes in (1, 3)
]
# Before, on and after two ranks. RAdam uses its second moment from the sixth step on.
MOVES = [
    ("zero2", "zero3", "zero1"),
    ("zero3_offload", "zero1", "zero3"),
    ("zero1", "zero0", "zero2_offload"),
    ("zero0", "zero2", "zero0"),
]
LONGER = [MIXED_STAGE, "stages.0.max_steps=10", "running.log_every_steps=2"]
POISON = ["nan", "none", "infinite loss alone", "gradient alone"]
SEVEN_STEPS = ["stages.0.max_steps=7", "stages.0.validation.every_steps=7"]
# One shard of three images for two ranks, and one validation image.
SCANT = ["data.paired_images=3", "stages.0.validation.images=1"]
FP16 = {"torch_autocast": {"enabled": True, "dtype": "float16"}}
PRECISIONS = {
    "bf16-autocast": ("zero2", {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}),
    "fp16-autocast": ("zero2", FP16),
    "bf16-weights": ("zero2", {"bf16": {"enabled": True}}),
    # A first scale that overflows, and must come down.
    "fp16-overflow": ("zero3", {"fp16": {"enabled": True, "initial_scale_power": 24}}),
}


def write_config(folder, name, base, **changes):
    shipped = base.replace("zero2_offload", "zero2")
    config = json.loads((ROOT / f"ds_configs/{shipped}.json").read_text())
    config |= {"bf16": {"enabled": False}, "fp16": {"enabled": False}, **changes}
    if base == "zero2_offload":
        config["zero_optimization"]["offload_optimizer"] = {"device": "cpu"}
    if base.startswith("zero3"):  # Or these tiny weights would not be split at all.
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
    (folder / f"{name}.json").write_text(json.dumps(config))
    return str(folder / f"{name}.json")


def launch(folder, ranks, data, plugin, colours):
    cases = {}

    def add(
        name, base, settings, data=data, stops=(None,), poison=(), previews=0, text=(), **changes
    ):
        config = write_config(folder, name, base, **changes)
        cases[name] = {
            "recipe": TINY_RECIPE,
            "settings": settings,
            "data": str(data),
            "text": list(map(str, text)),
            "config": config,
            "stops": stops,
            "poison": poison,
            "previews": previews,
        }

    for base, passes in LAYOUTS:
        add(f"{base}-{passes}", base, [MIXED_STAGE], gradient_accumulation_steps=passes)
    for base in ("zero0", "zero1", "zero2", "zero3"):
        add(f"{base}-clipped", base, [MIXED_STAGE, CLIPPED])
    for decoder in DECODERS:
        for base in ("zero1", "zero2", "zero3") if ranks == 2 else ("zero3_offload",):
            lean = f"running.activation_checkpointing={base != 'zero1'}"
            settings = [EVERY_TASK, f"model.decoder={decoder}", lean]
            drawn = int(ranks == 2 and base == "zero3")
            passes = {"gradient_accumulation_steps": 3 - ranks}
            add(f"{decoder}-{base}", base, settings, previews=drawn, **passes)
    add(
        "bridge",
        "zero3" if ranks == 2 else "zero0",
        [BRIDGE],
        colours / "data",
        text=[colours / "lines.txt"],
    )
    for base in ("zero2", "zero3_offload") if ranks == 2 else ("zero0",):
        add(f"{base}-muon", base, [MIXED_STAGE, *MUON], stops=(2, None) if ranks == 2 else (None,))
    if ranks == 1:
        add("scant", "zero2", [MIXED_STAGE, *SCANT])
    else:
        for decoder, name in zip(DECODERS, list(PRECISIONS)[1:], strict=True):
            base, changes = PRECISIONS[name]
            add(f"{decoder}-mixed", base, [EVERY_TASK, f"model.decoder={decoder}"], **changes)
        add("fp16-muon", "zero0", [MIXED_STAGE, *MUON], **FP16)
        add("bf16-muon", "zero0", [MIXED_STAGE, *MUON], bf16={"enabled": True})
        add("fp16-clipped", "zero2", [MIXED_STAGE, CLIPPED], **FP16)
        add("fp32", "zero2", [LEARNING])
        for name, (base, changes) in PRECISIONS.items():
            add(name, base, [LEARNING], **changes)
        for name in list(PRECISIONS)[1:]:
            base, changes = PRECISIONS[name]
            add(f"{name}-resumed", base, [LEARNING], stops=(3, 20, None), **changes)
        for number, (_, base, _) in enumerate(MOVES):
            add(f"moved-{number}", base, LONGER, stops=(4,))
        for base in ("zero0", "zero2", "zero3"):
            add(f"{base}-poisoned", base, [MIXED_STAGE, *SEVEN_STEPS], poison=POISON)
            add(f"{base}-tied", base, [MIXED_STAGE, "model.decoder=tied"], stops=(2, None))
        add("scant", "zero2", [MIXED_STAGE, *SCANT])
        add("unbroken", "zero2", WITH_DROPOUT)
        add(
            "damaged",
            "zero2",
            ["stages.pictures.tasks.caption.batch=2"],
            damaged_copy(data, folder),
        )
        add("disk-full", "zero2", [])  # Last, since the second rank can write little after it.
    (folder / "cases.json").write_text(json.dumps(cases))
    command = deepspeed_command(ranks, ROOT / "tests/training/cases.py", "cases.json")
    run_to_end(command, folder, PYTHONPATH=f"{ROOT}:{plugin}")
    return folder


def damaged_copy(data, folder):
    copy = shutil.copytree(data, folder / "damaged-data")
    with tarfile.open(copy / "train-000001.tar") as tar:
        offset = tar.getmember("train-000001-000003.features.npy").offset_data
    with (copy / "train-000001.tar").open("r+b") as stream:
        stream.seek(offset + 150)
        stream.write(b"damage")
    return copy


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory, small_data, installed_plugin, colours):
    return launch(tmp_path_factory.mktemp("one"), 1, small_data, installed_plugin, colours)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory, small_data, group, installed_plugin, colours):
    folder = tmp_path_factory.mktemp("two")
    for number, (base, _, _) in enumerate(MOVES):
        with pytest.raises(StoppedError):
            train_here(folder / f"moved-{number}", base, small_data, group, StopAfter(3))
    return launch(folder, 2, small_data, installed_plugin, colours)


def train_here(out, base, data, group, stop=None):
    config = write_config(out.parent, "here", base)
    train(tiny_recipe(*LONGER), Inputs(data), out, config, group, stop)


def weights(run):
    return load_file(run / "model/model.safetensors")


def last_weights(run):
    """Join the newest checkpoint's weights, which need not be the best."""
    files = [load_file(path) for path in sorted(max(run.glob("checkpoints/*")).glob("rank*"))]
    keys = {key for file in files for key in file if key.endswith("/weight")}
    return {
        key.removesuffix("/weight"): torch.cat([file[key] for file in files if key in file])
        for key in keys
    }


def plain_training(run, data, *settings, steps=range(5), norms=None):
    """The same steps without DeepSpeed, packing or ranks: the first weights and the last."""
    recipe = tiny_recipe(MIXED_STAGE, *settings)
    (stage,) = recipe.stages
    tokenizer, split = load_tokenizer(run / "tokenizer"), Dataset(data).split("train")
    torch.manual_seed(derive_seed(recipe.seed, "weights", stage.name))
    model = load_info(run / "model").spec.build()
    first = {name: value.clone() for name, value in model.state_dict().items()}
    groups = [{"params": [p], "weight_decay": 0.01 * (p.ndim > 1)} for p in model.parameters()]
    optimizer = torch.optim.RAdam(groups, stage.optimizer.learning_rate)
    for step in steps:
        loss = 0
        for name, task in stage.tasks.chosen().items():
            seed = derive_seed(recipe.seed, "order", stage.name, name)
            samples = split.shuffled(seed, *step_positions(step, len(split), task.batch), True)
            loss += task.weight * literal_loss(model, name, samples, tokenizer, 0.1, task.average)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), stage.optimizer.clip or torch.inf)
        if norms is not None:
            norms.append(norm.item())
        optimizer.step()
        optimizer.zero_grad()
    return first, model.state_dict()


def distance(first, second):
    return max(
        (first[name].flatten() - second[name].flatten()).abs().max().item() for name in first
    )


def test_ranks_accumulation_and_zero_stages_give_the_weights_of_a_plain_loop(
    one_rank, two_ranks, small_data
):
    first, expected = plain_training(one_rank / "zero2-1", small_data)
    assert distance(first, expected) > 0.05
    lines = RunFolder(one_rank / "zero0-1").metric_lines()
    for run in (f / f"{base}-{passes}" for f in (one_rank, two_ranks) for base, passes in LAYOUTS):
        assert distance(weights(run), expected) < 2e-6, run
        for line, other in zip(RunFolder(run).metric_lines(), lines, strict=True):
            for key in (key for key in other if "loss" in key or "CIDEr" in key):
                assert line[key] == pytest.approx(other[key], rel=1e-4), (run, key)


def test_muon_on_slices_and_resumed_gives_the_weights_of_whole_matrices(one_rank, two_ranks):
    expected = weights(one_rank / "zero0-muon")
    assert distance(expected, weights(one_rank / "zero0-1")) > 0.01
    for base in ("zero2", "zero3_offload"):
        found = weights(two_ranks / f"{base}-muon")
        # Adam blows up the rounding in a key's bias, whose true gradient is zero.
        assert distance({k: v for k, v in expected.items() if v.ndim > 1}, found) < 2e-4, base
    exact = RunFolder(one_rank / "zero0-muon").metric_lines()[-1]["val/loss"]
    for name in ("fp16-muon", "bf16-muon"):
        rounded = RunFolder(two_ranks / name).metric_lines()[-1]["val/loss"]
        assert rounded == pytest.approx(exact, rel=0.004), name


def test_the_logged_gradient_norm_is_that_of_a_plain_loop(one_rank, two_ranks, small_data):
    def logged(run):
        return [line["gradient_norm"] for line in RunFolder(run).metric_lines()]

    for settings, names in (
        ((), [f"{base}-{passes}" for base, passes in LAYOUTS]),
        ((CLIPPED,), [f"zero{number}-clipped" for number in range(4)]),
    ):
        plain_training(one_rank / "zero2-1", small_data, *settings, norms=(norms := []))
        for run in (folder / name for folder in (one_rank, two_ranks) for name in names):
            assert logged(run) == pytest.approx(norms, rel=1e-4), run
    assert logged(two_ranks / "fp16-clipped") == pytest.approx(norms, rel=0.02)


def test_clipping_is_torchs_even_under_loss_scaling(one_rank, two_ranks, small_data):
    first, expected = plain_training(one_rank / "zero2-clipped", small_data, CLIPPED)
    moved = distance(first, expected)
    assert 1e-3 < moved < 0.02
    for run in (f / f"zero{n}-clipped" for f in (one_rank, two_ranks) for n in range(4)):
        assert distance(weights(run), expected) < 1e-6, run
    assert distance(weights(two_ranks / "fp16-clipped"), expected) < moved / 20


@pytest.mark.parametrize("name", PRECISIONS)
def test_forced_mixed_precision_is_used_and_learns(two_ranks, name):
    lines, exact = (RunFolder(two_ranks / run).metric_lines() for run in (name, "fp32"))
    assert lines[0]["loss"] != exact[0]["loss"]
    assert lines[0]["loss"] == pytest.approx(exact[0]["loss"], rel=0.02)
    assert lines[-1]["val/loss"] < 0.6 * lines[0]["loss"]
    assert {value.dtype for value in weights(two_ranks / name).values()} == {torch.float32}


@pytest.mark.parametrize("decoder", DECODERS)
def test_every_task_and_decoder_works_under_every_zero_stage(one_rank, two_ranks, decoder):
    def stage(run, name):
        return load_file(run / "stages" / name / "model.safetensors")

    first, *others = (two_ranks / f"{decoder}-zero{number}" for number in (1, 2, 3))
    alone = one_rank / f"{decoder}-zero3_offload"
    for run in (*others, alone):
        assert distance(stage(run, "02-caption"), stage(first, "02-caption")) < 1e-5, run
    # Samples depend on the rank, so only equal layouts end alike.
    for run in others:
        assert distance(last_weights(run), last_weights(first)) < 1e-5, run
        assert validations(run) == pytest.approx(validations(first), rel=1e-4), run
    for run in (first, alone, two_ranks / f"{decoder}-mixed"):
        lines = RunFolder(run).metric_lines()
        assert all(math.isfinite(line["loss"]) for line in lines)
        assert lines[-1]["sample_length"] > 1
    assert distance(last_weights(first), stage(first, "02-caption")) > 1e-4
    # Under ZeRO 3 the ranks have decoded in step, though their shares and sentences differ.
    for path in first.glob("samples/*.txt"):
        assert (others[-1] / "samples" / path.name).read_text() == path.read_text()
    assert len(list(others[-1].glob("samples/*.jpg"))) == 3


def test_the_bridge_is_the_same_on_one_rank_and_under_zero_3(one_rank, two_ranks):
    alone, shared = one_rank / "bridge", two_ranks / "bridge"
    assert "bridge.sentences" in weights(alone)
    assert distance(weights(alone), weights(shared)) < 1e-5
    assert validations(shared) == pytest.approx(validations(alone), rel=1e-4)


def validations(run):
    lines = RunFolder(run).metric_lines()
    return [value for line in lines for key, value in line.items() if key.startswith("val/")]


def test_frozen_and_tied_weights_survive_the_engine_and_a_resume(
    two_ranks, small_data, monkeypatch
):
    monkeypatch.setitem(INSTALLED_DECODERS.built_in, "tied", TiedDecoder)
    first, expected = plain_training(two_ranks / "zero0-tied", small_data)
    frozen = [name for name in first if name.startswith("decoder.blocks.0.attention.")]
    assert len(frozen) == 4 and distance(first, expected) > 0.05
    for run in (two_ranks / f"zero{number}-tied" for number in (0, 2, 3)):
        loaded = load_model(run / "model").network
        assert loaded.decoder.softmax.weight is loaded.decoder.embedding.tokens.weight
        assert distance(loaded.state_dict(), expected) < 2e-6, run
        assert all(torch.equal(weights(run)[name], first[name]) for name in frozen), run
        assert weights(run).keys() - last_weights(run).keys() == set(frozen), run
        checkpoint = load_model(max(run.glob("checkpoints/*"))).network
        assert distance(checkpoint.state_dict(), expected) < 2e-6, run


def test_a_run_moves_between_ranks_and_zero_stages(two_ranks, small_data, group, tmp_path):
    train_here(tmp_path / "unmoved", "zero2", small_data, group)
    losses = [line["loss"] for line in RunFolder(tmp_path / "unmoved").metric_lines()]
    for number, (_, _, base) in enumerate(MOVES):
        run = RunFolder(two_ranks / f"moved-{number}")
        assert len(list(run.checkpoints.glob("*-step000000007/rank*"))) == 2
        train_here(run.path, base, small_data, group)
        assert not list(run.checkpoints.glob("damaged*"))
        assert distance(weights(run.path), weights(tmp_path / "unmoved")) < 1e-4, MOVES[number]
        assert [line["loss"] for line in run.metric_lines()] == pytest.approx(losses, rel=1e-5)


@pytest.mark.parametrize("name", list(PRECISIONS)[1:])
def test_mixed_precision_resumes_bit_for_bit(two_ranks, name):
    assert distance(weights(two_ranks / name), weights(two_ranks / f"{name}-resumed")) == 0


def test_all_ranks_skip_a_step_that_is_not_finite_on_one(two_ranks, small_data):
    _, expected = plain_training(two_ranks / "zero2-poisoned", small_data, steps=(1, 4, 5, 6))
    for run in (two_ranks / f"zero{number}-poisoned" for number in (0, 2, 3)):
        lines = RunFolder(run).metric_lines()
        assert [line["step"] for line in lines if "skipped_steps" in line] == [1, 3, 4], run
        assert distance(weights(run), expected) < 2e-6, run


def test_fewer_shards_and_validation_images_than_ranks_change_nothing(one_rank, two_ranks):
    assert distance(weights(one_rank / "scant"), weights(two_ranks / "scant")) < 1e-5
    alone, shared = (RunFolder(f / "scant").metric_lines()[-1] for f in (one_rank, two_ranks))
    for key in ("loss", "val/loss", "val/ROUGE_L"):
        assert shared[key] == pytest.approx(alone[key], rel=1e-4)


def test_damage_or_a_full_disk_on_one_rank_is_an_error_on_all(two_ranks):
    for rank in (0, 1):
        assert "train-000001.tar is damaged" in (two_ranks / f"damaged.error{rank}").read_text()
        assert "ulimit -f" in (two_ranks / f"disk-full.error{rank}").read_text()
    assert len(list(two_ranks.glob("*.error*"))) == 4


def mlflow_runs(folder):
    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    return client, client.search_runs([client.get_experiment_by_name("paracap").experiment_id])


def test_two_ranks_make_one_mlflow_run_a_training(two_ranks):
    names = sorted(run.info.run_name for run in mlflow_runs(two_ranks)[1])
    assert names == sorted(json.loads((two_ranks / "cases.json").read_text()))


def test_a_stopped_run_resumes_to_the_same_weights(two_ranks, small_data, tmp_path):
    flags = ["--recipe", TINY_RECIPE, "--data", str(small_data), "--out", "run"]
    flags += ["--deepspeed_config", str(two_ranks / "unbroken.json")]
    flags += [word for setting in WITH_DROPOUT for word in ("--set", setting)]
    run, status = RunFolder(tmp_path / "run"), tmp_path / "status"
    environment = clean_environment(PARACAP_STATUS_FILE=str(status))

    def interrupt(command, step, end):
        with (tmp_path / "log").open("w") as log:
            process = psutil.Popen(
                command, cwd=tmp_path, env=environment, stdout=log, stderr=subprocess.STDOUT
            )
        try:
            while not run.metric_lines(after=step):
                assert process.poll() is None, (tmp_path / "log").read_text()
                time.sleep(0.01)
            family = [process, *process.children(recursive=True)]
            ports = [
                c.laddr.ip
                for member in family
                for c in member.net_connections()
                if c.status == "LISTEN"
            ]
            end(process)
            assert process.wait(120) != 0
        finally:
            if process.poll() is None:
                kill_family(process)
        _, left = psutil.wait_procs(family, 120)
        assert all(member.status() == psutil.STATUS_ZOMBIE for member in left)
        assert status.read_text() == "saved\n"
        status.unlink()
        assert set(ports) == {"127.0.0.1"}
        assert not run.model.exists()
        return (tmp_path / "log").read_text()

    ours = [program("paracap"), "train", "--ranks", "2", *flags]
    said = interrupt(ours, 9, lambda process: process.send_signal(signal.SIGUSR1))
    assert said.count("Stopped by a signal, and saved") == 1
    assert "Traceback" not in said

    theirs = deepspeed_command(2, ROOT / "trainer/main.py", "--deepspeed", *flags)
    said = interrupt(theirs, 56 + 17, lambda process: process.terminate())
    assert "Resuming from run/checkpoints/stage01" in said
    newest = max(run.checkpoints.glob("stage*[0-9]"))
    os.truncate(next(newest.glob("rank00001*")), 100)

    done = run_to_end([*ours, "--json"], tmp_path, PARACAP_STATUS_FILE=str(status))
    assert status.read_text() == "finished\n"
    assert f"{newest.name} is damaged" in done.stderr
    assert "Resuming from run/checkpoints/stage02" in done.stderr
    assert json.loads(done.stdout)["images"] == 5
    assert distance(weights(run.path), weights(two_ranks / "unbroken")) == 0
    losses = [line["loss"] for line in RunFolder(two_ranks / "unbroken").metric_lines()]
    assert [line["loss"] for line in run.metric_lines()] == losses
    client, (tracked,) = mlflow_runs(tmp_path)
    assert tracked.info.status == "FINISHED"
    history = client.get_metric_history(tracked.info.run_id, "loss")
    assert sorted(point.step for point in history) == list(range(1, 113))
