"""They skip without a GPU."""

import copy

import pytest
import torch

from paracap.trainer.models.batches import to_device
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.support import DECODERS, gradients, random_model, random_samples, tiny_recipe
from tests.tasks.test_gpu_path import make_task

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = torch.device("cuda")
LEARNING = """stages=[
    {name: caption, epochs: 10, tasks: {caption: {batch: 8}}, optimizer: {learning_rate: 1e-2},
     validation: {every_steps: 100}},
    {name: reward, max_steps: 3, tasks: {self_critical: {batch: 8}},
     validation: {monitor: CIDEr}}]"""


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("name", ["caption", "paraphrase"])
def test_a_pass_equals_the_cpus_and_never_waits_for_the_gpu(name, decoder):
    model = random_model(decoder=decoder)
    batch = make_task(name).prepare(random_samples(), 0)
    expected = gradients(sum(make_task(name).losses(model, batch).values()), model)
    task, moved = make_task(name, GPU), copy.deepcopy(model).to(GPU)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = gradients(sum(task.losses(moved, to_device(batch, GPU)).values()), moved)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3, check_device=False)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_training_learns_in_mixed_precision(compiled, small_data, group, tmp_path):
    recipe = tiny_recipe(LEARNING, "model.dropout=0.1", f"running.compile={compiled}")
    train(recipe, Inputs(small_data), tmp_path / "run", "zero2", group)
    lines = RunFolder(tmp_path / "run").metric_lines()
    losses = [line["loss"] for line in lines if line["stage"] == "caption" and "loss" in line]
    assert losses[-1] < 0.7 * losses[0]
    assert lines[-1]["reward"] > 0
