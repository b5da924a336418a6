"""Small data, models and launches that many tests use."""

import contextlib
import hashlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import torch

from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.build.writer import ShardOptions, write_shards
from paracap.data_shards.common.normalization import Normalizer
from paracap.data_shards.extractors import ExtractorOptions, build_extractor
from paracap.data_shards.format.records import Regions, Sample
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.readers import read_captions
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.models.shared.settings import ModelSettings
from paracap.trainer.recipes import load_recipe
from paracap.trainer.tasks import TASKS
from paracap.trainer.tasks.base import TaskContext
from paracap.trainer.text.words import WordTokenizer
from paracap.trainer.training.records.meter import MACHINE_METRICS

ROOT = Path(__file__).parent.parent
TINY_RECIPE = str(ROOT / "tests" / "tiny.yaml")
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]  # For pip.
WORDS = [f" w{number}" for number in range(9)]
TOKENIZER = WordTokenizer(WORDS, Normalizer())
FEATURE_SIZE = 6
CONFIG = ModelSettings(
    width=16,
    heads=2,
    feed_forward=24,
    dropout=0.0,
    lstm_size=10,
    attention_size=7,
    lstm_dropout=0.0,
)
DECODERS = ["transformer", "att2in", "updown"]


def make_scene_shards(folder, train=43, val=5, test=4):
    """Uneven on purpose: 1 to 5 captions an image, a short last shard, a short last batch."""
    captions = read_captions(
        [write_scenes(folder / "pictures", {"train": train, "val": val, "test": test})]
    )
    for number, image in enumerate(captions.images[:train]):
        del image.captions[1 + number % 5 :]
    options = ShardOptions(shard_size=16)
    write_shards(
        captions,
        folder / "pictures",
        lambda: build_extractor(ExtractorOptions("scenes")),
        folder / "data",
        options,
    )
    return folder / "data"


def tiny_recipe(*settings):
    return load_recipe(TINY_RECIPE, settings)


def tiny_spec(tokenizer=TOKENIZER, **settings):
    return JointSpec(CONFIG.model_copy(update=settings), tokenizer, FEATURE_SIZE)


def random_model(seed=0, **settings):
    """Build a model with no weight left at 0 or 1, where a fault could hide."""
    torch.manual_seed(seed)
    model = tiny_spec(**settings).build().eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def random_samples(caption_counts=(3, 1, 4, 2), seed=0):
    """Of unequal lengths and unequal numbers of regions."""
    chance = np.random.default_rng(seed)
    samples = []
    for number, count in enumerate(caption_counts):
        captions = ["".join(chance.choice(WORDS, chance.integers(1, 8))) for _ in range(count)]
        features = chance.normal(size=(2 + number % 3, FEATURE_SIZE)).astype(np.float16)
        regions = Regions(features, np.zeros((len(features), 4), np.float32))
        samples.append(Sample(number, f"{number}.png", (9, 9), captions, regions))
    return samples


def build_task(
    name,
    settings,
    samples=(),
    tokenizer=TOKENIZER,
    max_tokens=None,
    max_length=6,
    text_encoder=None,
):
    """`settings` are the task's keys, as a recipe would give them."""
    captions, task = [sample.captions for sample in samples], TASKS.load(name)
    spec = tiny_spec(tokenizer)
    context = TaskContext(spec, max_tokens, max_length, lambda: captions, lambda: text_encoder)
    return task(task.settings_class.model_validate(settings), context)


def gradients(loss, model):
    return torch.autograd.grad(
        loss, list(model.parameters()), materialize_grads=True, retain_graph=True
    )


def without_times(run):
    """Return a run's metrics, without those that depend on the machine."""
    timed = ("time", *MACHINE_METRICS)
    return [{key: line[key] for key in line if key not in timed} for line in run.metric_lines()]


def snapshot(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def contents(folder):
    return {path.relative_to(folder): digest for path, digest in snapshot(folder).items()}


def stored_samples(place):
    """Return all that some shards hold of each image, by its file, wherever it is stored."""
    dataset, found = Dataset(place), {}
    for name in dataset.manifest.splits:
        for one in (split := dataset.split(name)).stored(range(len(split)), True):
            arrays = one.regions and (one.regions.features.tobytes(), one.regions.boxes.tobytes())
            assert (one.file or one.id) not in found
            found[one.file or one.id] = name, one.id, one.size, one.captions, arrays
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name):
    return str(Path(sys.executable).with_name(name))


def clean_environment(**extra):
    """Without what the test process's own rank has set. Results must not depend on a GPU."""
    ours = ("MLFLOW_", "LOCAL_RANK", "GLOO_", "NCCL_", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**kept, "CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu", **extra}


def deepspeed_command(ranks, script, *arguments):
    launcher = [program("deepspeed"), f"--num_gpus={ranks}", f"--master_port={free_port()}"]
    return [*launcher, str(script), *map(str, arguments)]


def kill_family(process):
    for member in [*process.children(recursive=True), process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()


def run_to_end(command, folder, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(
        command, cwd=folder, env=clean_environment(**environment), **pipes
    ) as process:
        try:
            out, err = process.communicate(timeout=1200)
        except BaseException:  # Ranks outlive their launcher.
            kill_family(process)
            raise
    assert process.returncode == 0, out[-3000:] + err[-6000:]
    return subprocess.CompletedProcess(command, 0, out, err)
