"""Ranks that hang, freeze or die, and the drill."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient

from paracap.data_shards.common.errors import UserError
from paracap.trainer.bench import drill
from paracap.trainer.bench.ranks import running_ranks
from paracap.trainer.distributed import lease as leases
from paracap.trainer.distributed import watchdog
from paracap.trainer.training.data.feed import Feed
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.release.released import released
from tests.support import tiny_recipe


def stuck_on_a_dead_disk():
    time.sleep(1000)


FAULTS = {
    "hang": stuck_on_a_dead_disk,
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


def train_into_a_fault(group, folder, data, fault, victim):
    os.chdir(folder)
    os.environ["MLFLOW_TRACKING_URI"] = "nowhere://"
    os.environ["PARACAP_STATUS_FILE"] = "status"
    os.environ["SLURMD_NODENAME"] = f"node{group.rank}"
    watchdog.SECONDS_A_TICK, healthy = 0.4, Feed.get

    def get(self, step):
        if step == 3 and group.rank == victim:
            FAULTS[fault]()
        return healthy(self, step)

    Feed.get = get
    recipe = tiny_recipe(f"running.hang_minutes={5 if fault == 'die' else 0.1}")
    train(recipe, Inputs(data), Path("run"), "zero2", group)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "victim", "words"),
    [
        ("hang", 1, "Rank 1 on node1 hangs in stuck_on_a_dead_disk (test_faults.py"),
        ("freeze", 0, "Rank 0 on node0 has not answered"),
        ("die", 0, "Rank 0 on node0 has died"),
        ("die", 2, "paracap: Rank 2 on node2 has died"),
    ],
)
def test_a_lost_rank_ends_the_others_and_is_named(small_data, tmp_path, fault, victim, words):
    log, arguments = tmp_path / "log", (tmp_path, small_data, fault, victim)
    with running_ranks(4 if victim == 2 else 2, log, train_into_a_fault, *arguments) as ranks:
        for rank in [*ranks[:victim], *ranks[victim + 1 :]]:
            rank.join(300)
            assert rank.exitcode == 1, log.read_text()
    assert log.read_text().count(words) == 1, log.read_text()
    assert "Traceback" not in log.read_text()
    if victim == 0:  # Only rank 0 writes it, and a batch script takes no status as a failure.
        assert not (tmp_path / "status").exists()
    else:
        assert (tmp_path / "status").read_text() == "failed\n"


@pytest.mark.long
def test_the_drill_of_a_pretrained_model(paracap):
    found = paracap("drill", "--pretrained", "--kills", 2, "--json").json
    assert found["same_weights"] and found["same_metrics"] and len(found["kills"]) == 2


@pytest.mark.slow
def test_the_short_drill(paracap, tmp_path):
    out = tmp_path / "drill"
    found = paracap("drill", "--kills", 5, "--out", out, "--json").json
    assert found["same_weights"] and found["same_metrics"]
    assert set(found) >= set(released("outputs.json")["keys_of_slow"]["drill"])
    assert len(found["kills"]) == 5
    assert len({kill["stage"] for kill in found["kills"]}) == 3

    client = MlflowClient(f"sqlite:///{out}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("paracap").experiment_id])
    names = sorted(path.parent.name for path in out.glob("*/run.json"))
    assert sorted(run.info.run_name for run in runs) == names
    lines = RunFolder(out / "unbroken").metric_lines()
    for run in runs:
        history = sorted(
            (p.step, p.value) for p in client.get_metric_history(run.info.run_id, "loss")
        )
        assert history == [(line["step"], line["loss"]) for line in lines]
        assert run.info.status == "FINISHED"

    unbroken, killed = RunFolder(out / "unbroken"), RunFolder(out / "killed-1")
    killed.log_metrics(lines[-1])
    (killed.model / "model.safetensors").write_bytes(b"other")
    assert drill.differences(killed, unbroken) == {"weights", "metrics"}
    assert "not an empty folder" in paracap("drill", "--out", out).err


def test_a_lease_refuses_a_live_holder_on_another_node_and_outlasts_a_dead_one(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(leases, "SECONDS_A_BEAT", 0.1)
    monkeypatch.setattr(leases.socket, "gethostname", lambda: "first")
    with leases.lease(tmp_path):
        (path,) = tmp_path.iterdir()
        monkeypatch.setattr(leases.socket, "gethostname", lambda: "second")
        with (
            pytest.raises(UserError, match="in use by a training on first"),
            leases.lease(tmp_path),
        ):
            pass
        left_by_a_kill = path.read_text()
    assert not path.exists()
    path.write_text(left_by_a_kill)
    with leases.lease(tmp_path):
        assert path.read_text().startswith("second ")
        ended = threading.Event()
        monkeypatch.setattr(leases.os, "_exit", lambda status: ended.set())
        while not ended.wait(0.01):
            path.write_text("usurper 1")
