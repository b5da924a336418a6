"""What a training says when its disk or its numbers fail."""

import resource

import pytest
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from paracap.data_shards.common.errors import describe_error
from paracap.data_shards.common.files import copy_folder, naming, write_bytes
from paracap.data_shards.format.manifest import Manifest
from paracap.data_shards.format.shard_file import write_shard
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.weights import save_tensors
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.training.data.corpus import COUNTED
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.planning.amounts import Amounts
from paracap.trainer.training.planning.dry_run import dry_run
from paracap.trainer.training.train import train
from tests.support import FEATURE_SIZE, random_samples, tiny_recipe
from tests.training.mishaps import StopAfter, poisoned


def write_tokenizer(source, target):
    with naming(target):
        Tokenizer(WordLevel({"w" * 2000: 0})).save(str(target))


WRITERS = {
    "bytes": lambda _, target: write_bytes(target, bytes(2000)),
    "tensors": lambda _, target: save_tensors(target, {"weight": torch.zeros(2000)}),
    "folder": copy_folder,
    "tokenizer": write_tokenizer,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_failed_write_names_its_file_and_its_cause(writer, tmp_path):
    write_bytes(tmp_path / "source/file", bytes(2000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            WRITERS[writer](tmp_path / "source", tmp_path / "large")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    said = describe_error(failure.value)
    assert said.startswith(f"{tmp_path}/large: File too large.") and "ulimit -f" in said


@pytest.mark.slow
def test_starting_again_is_said_and_a_skipped_step_names_a_picture(
    small_data, group, tmp_path, caplog
):
    tasks = "{paraphrase: {batch: 2}, caption: {batch: 43}}"
    recipe = tiny_recipe(f"stages=[{{name: c, max_steps: 2, tasks: {tasks}}}]")
    with pytest.raises(StoppedError):
        train(recipe, Inputs(small_data), tmp_path / "run", None, group, StopAfter(1))
    for path in (tmp_path / "run").glob("checkpoints/*/rank*"):
        path.write_bytes(b"cut")
    with poisoned(["nan", "none"]):
        train(recipe, Inputs(small_data), tmp_path / "run", None, group)
    assert "starts again from step 0" in caplog.text
    samples = list(Dataset(small_data).split("train").stored(range(43), True))
    largest = max(abs(sample.regions.features).max() for sample in samples)
    names = [sample.file for sample in samples if abs(sample.regions.features).max() == largest]
    assert any(f"in picture {name}." in caplog.text for name in names)


@pytest.mark.slow
def test_a_dry_run_counts_the_picture_with_the_most_captions(tmp_path):
    sizes, recipe = [], tiny_recipe("stages=[{name: c, tasks: {caption: {batch: 2}}}]")
    for count in (1, 3000):
        samples = random_samples([1] * 99 + [count])
        (folder := tmp_path / str(count)).mkdir()
        shards = {
            name: [write_shard(folder, f"{name}-000000", samples)] for name in ("train", "val")
        }
        extractor = {"kind": "given", "name": "given", "feature_size": FEATURE_SIZE}
        Manifest(extractor, "", 100, True, shards).save(folder)
        (stage,) = dry_run(recipe, Inputs(folder), None, 1)["stages"]
        sizes.append(stage["bytes_per_rank"]["activations"])
        assert len(Amounts.of([], Inputs(folder).given_shards(), COUNTED).largest) == count
    assert sizes[1] > 10 * sizes[0]
