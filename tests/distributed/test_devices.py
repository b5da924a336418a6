"""The faults of a first GPU job, with the machine's answers made up."""

import os
import subprocess
import time

import pytest
import torch

from paracap import UserError
from paracap.data_shards.common import gpus
from paracap.data_shards.common.devices import choose_device
from paracap.trainer.distributed import launch, rendezvous
from paracap.trainer.distributed.devices import RankDevice, compare_devices, select_device
from tests.support import ROOT, TINY_RECIPE


@pytest.fixture
def gpu_machine(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpus, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)


@pytest.mark.parametrize(
    ("said", "capability", "fix"),
    [
        ("The NVIDIA driver on your system is too old (found version 12020).", (8, 0), "=cu126"),
        ("CUDA error: no kernel image is available for execution on the device", (7, 0), "=cu126"),
        ("CUDA error: no kernel image is available for execution on the device", (13, 0), "=auto"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", (8, 0), "nvidia-smi"),
    ],
)
def test_each_cause_gets_its_fix(gpu_machine, monkeypatch, said, capability, fix):
    def fail(*arguments, **options):
        raise RuntimeError(said)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert said in gpus.gpu_fault() and fix in gpus.gpu_fault()


def test_an_unusable_gpu_stops_the_work_unless_the_cpu_is_asked_for(
    gpu_machine, paracap, small_data, tmp_path, monkeypatch
):
    pictures = small_data.parent / "pictures"
    words = ["shards", pictures / "captions.json", "--images", pictures, "--extractor", "scenes"]
    words += ["--out", tmp_path / "data"]
    assert "built for CPUs alone" in paracap(*words).err and not (tmp_path / "data").exists()
    assert "--torch-backend=auto" in paracap(*words, "--device", "cuda").err
    with pytest.raises(UserError, match="--torch-backend=auto"):
        choose_device("cuda:1")
    assert paracap(*words, "--device", "cpu").status == 0
    with pytest.raises(UserError, match=r"(?s)--torch-backend=auto.*--device cpu"):
        compare_devices([select_device(0)[1]])
    with monkeypatch.context() as patch:  # A job that has not asked for the node's GPUs.
        patch.setenv("SLURM_JOB_ID", "1")
        assert gpus.gpu_fault() is None
    words = ["train", "--recipe", TINY_RECIPE, "--data", small_data, "--dry-run", "--ranks", 8]
    assert "stages.text.tasks.paraphrase.batch is 7" in paracap(*words, "--device", "cpu").err
    assert select_device(0)[1].fault is None


def test_ranks_that_cannot_work_together_are_named_and_idle_gpus_too(monkeypatch, caplog):
    first = RankDevice("n1", "a", 1, None)
    for other, message in [
        (RankDevice("n2", None, 0, "too old"), "n2 has a GPU that cannot be used: too old"),
        (RankDevice("n2", None, 0, None), "A rank on n2 has no GPU"),
        (first, "2 ranks on n1 share one GPU"),
    ]:
        with pytest.raises(UserError, match=message):
            compare_devices([first, other])
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    compare_devices([first, RankDevice("n2", "b", 1, None)])
    assert not caplog.text
    compare_devices([first, RankDevice("n2", "b", 8, None)])
    assert "n2 has 8 GPUs, but only 1 rank" in caplog.text


@pytest.mark.parametrize(("terminal", "is_rank"), [(os.devnull, False), ("/absent", True)])
def test_a_shell_from_srun_is_no_rank_but_a_task_started_there_is(monkeypatch, terminal, is_rank):
    task = {"STEP_NUM_TASKS": 4, "STEP_NUM_NODES": 1, "PTY_PORT": 1, "JOB_ID": 1, "STEP_ID": 0}
    task |= {"PROCID": 0, "LOCALID": 0}
    monkeypatch.setattr(os, "environ", {f"SLURM_{key}": str(one) for key, one in task.items()})
    monkeypatch.setattr(launch, "TERMINAL", terminal)
    assert launch.was_launched() == is_rank


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ({"GPUS_PER_TASK": 1}, 5),  # Up to SLURM 23.02.
        ({"TRES_PER_TASK": "cpu=2,gres/gpu=1"}, 5),
        ({"TRES_PER_TASK": "gres/gpu:a100:1"}, 5),
        ({"TRES_PER_TASK": "cpu=2"}, 6),
    ],
)
def test_the_scripts_read_each_versions_request_for_gpus(tmp_path, variables, ranks):
    for name in ("paracap", "scontrol"):
        (tmp_path / name).touch(0o755)
    job = {"JOB_ID": 1, "JOB_NUM_NODES": 2, "JOB_NODELIST": "n", "NTASKS": 5, "GPUS_ON_NODE": 3}
    job = {f"SLURM_{key}": str(one) for key, one in (job | {"CPUS_ON_NODE": 6} | variables).items()}
    script = f'source {ROOT}/slurm/common.sh; prepare_ranks; echo "${{LAUNCH[@]}}"'
    environment = job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert f"{ranks} rank(s)" in done.stderr and "--wait=0" in done.stdout


def test_a_rank_says_that_it_waits_for_the_others(monkeypatch, caplog):
    def never_met(rank, size):
        while not caplog.text and next(tries):
            time.sleep(0.01)
        raise RuntimeError("timed out")

    tries = reversed(range(3000))
    monkeypatch.setattr(rendezvous, "LATE_SECONDS", 0)
    monkeypatch.setattr(rendezvous, "_shared_store", never_met)
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(UserError, match="cannot meet the others"):
        rendezvous._rendezvous(True)
    assert "Rank 0 of 4 is waiting for the others" in caplog.text
