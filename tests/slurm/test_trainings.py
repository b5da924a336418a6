"""Real trainings on two nodes. A start costs many seconds, so each test checks several things."""

import contextlib
import json
import sqlite3

import pytest

from paracap.data_shards.build.scenes import write_scenes
from tests.slurm.jobs import Job, wait_until
from tests.support import ROOT, TINY_RECIPE, program

ENDLESS = ["--set", "stages.text.epochs=100000"]


@pytest.fixture(scope="module")
def tiny(small_data):
    """With dropout, and long enough to be caught in mid-run."""
    changes = ["--set", "stages.text.epochs=8", "--set", "model.dropout=0.1"]
    return ["--recipe", TINY_RECIPE, "--data", str(small_data), *changes]


@pytest.fixture(scope="module")
def models():
    """The weights that `tiny` has ended with on two nodes, by the way it was started."""
    return {}


def assert_same_model(models, way, run):
    models[way] = (run / "model/model.safetensors").read_bytes()
    assert len(set(models.values())) == 1, f"The weights of {list(models)} differ."


def steps(run):
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line["step"] for line in map(json.loads, lines) if "loss" in line]


def ask_mlflow(folder, query):
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as store:
        return [row[0] for row in store.execute(query)]


def test_the_chain_trains_the_embedded_default_and_scores_it(cluster):
    short = ["--set", "stages.0.max_steps=3"]
    flags = [*short, "--set", "stages.1.max_steps=60", "--", *short, "--", "--no-meteor", "--json"]
    pretrain, finetune, evaluate = cluster.jobs_in(
        cluster.run(cluster.scripts / "chain.sh", *flags).stdout
    )
    for job in (pretrain, finetune):
        assert "on 2 cpu rank(s)" in job.ends("COMPLETED").log
        assert job["NodeList"] == "n[1-2]"
    log = evaluate.ends("COMPLETED").log
    assert json.loads(log[log.index("{") :])["CIDEr"] > 0
    assert '"reward"' in (cluster.folder / "runs/chain/finetune/metrics.jsonl").read_text()
    assert ask_mlflow(cluster.folder, "select status from runs") == ["FINISHED", "FINISHED"]


def test_a_job_near_its_time_limit_requeues_itself_and_goes_on(cluster, tiny, models):
    run = cluster.folder / "run"
    job = cluster.sbatch("pretrain.sh", *tiny, "--out", run)
    dependent = cluster.after(job)
    job.reaches(lambda: steps(run))
    # SLURM looks at time limits twice a minute, and the training would be over by then.
    ranks = job.ranks().values()
    for rank in ranks:
        rank.suspend()
    minutes = int(job["RunTime"].split(":")[1]) + 5
    cluster.run("scontrol", "update", f"JobId={job.number}", f"TimeLimit={minutes}")
    job.reaches(lambda: "SLURM warns" in job.log)
    for rank in ranks:
        rank.resume()
    job.reaches(lambda: job["Restarts"] == "1")
    before = steps(run)
    cluster.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=60")
    assert dependent["JobState"] == "PENDING"

    job.ends("COMPLETED", restarts=1)
    dependent.ends("COMPLETED")
    after = steps(run)
    assert 0 < len(before) < len(after)
    assert after == list(range(1, len(after) + 1))
    assert ask_mlflow(cluster.folder, "select status from runs") == ["FINISHED"]
    tracked = "select step from metrics where key = 'loss' order by step"
    assert ask_mlflow(cluster.folder, tracked) == after
    assert_same_model(models, "requeued", run)


def test_two_jobs_share_a_node_and_neither_requeues_when_cancelled_or_broken(cluster, tiny):
    def listening():
        table = cluster.run("ip", "netns", "exec", "n1", "ss", "-Htlnp").stdout
        return [line.split()[3] for line in table.splitlines() if '"paracap"' in line]

    runs = [cluster.folder / name for name in ("cancelled", "broken")]
    options = "--nodes=1 --nodelist=n1 --ntasks-per-node=2"
    jobs = [
        cluster.sbatch("pretrain.sh", *tiny, *ENDLESS, "--out", r, options=options) for r in runs
    ]
    dependents = [cluster.after(job) for job in jobs]
    for job, run in zip(jobs, runs, strict=True):
        job.reaches(lambda run=run: steps(run))
    assert [job["JobState"] for job in jobs] == ["RUNNING", "RUNNING"]
    assert {address.rpartition(":")[0] for address in listening()} == {"127.0.0.1"}

    cancelled, broken = jobs
    cluster.run("scancel", cancelled.number)
    broken.ranks()[1].kill()
    assert "The training is saved" in cancelled.ends("CANCELLED").log
    newest = max((runs[0] / "checkpoints").glob("stage*[0-9]"))
    assert int(newest.name.rpartition("step")[2].lstrip("-")) >= steps(runs[0])[-1]
    assert "task 1: Killed" in broken.ends("FAILED").log
    assert "saved" not in broken.log
    for dependent in dependents:
        dependent.ends("CANCELLED")
    wait_until(lambda: not listening(), "the ranks to end", 30)


@pytest.mark.parametrize("launcher", ["deepspeed", "torchrun"])
def test_other_launchers_train_the_same_model_on_two_nodes(cluster, tiny, models, launcher):
    (cluster.folder / "hostfile").write_text("n1 slots=1\nn2 slots=1\n")
    options = {
        "deepspeed": "--hostfile hostfile --no_ssh --num_gpus 1",
        "torchrun": "--nnodes 2 --nproc_per_node 1",
    }[launcher]
    meeting = "--master_addr n1 --master_port 29500 --node_rank $SLURM_NODEID"
    on_each_node = ["bash", "-c", f'exec "$0" {options} {meeting} "$@"', program(launcher)]
    training = [ROOT / "trainer/main.py", *tiny, "--out", "run"]
    done = cluster.run("srun", "--nodes=2", "--time=15", "-K", *on_each_node, *training)
    assert "on 2 cpu rank(s)" in done.stderr
    assert_same_model(models, launcher, cluster.folder / "run")


def test_a_study_runs_as_an_array_on_two_ranks_each(cluster, small_data):
    study = f"""
setups: [{{name: tiny, recipe: "{TINY_RECIPE}", set: [stages.0.max_steps=2, stages.1.max_steps=2]}}]
cells:
  - {{name: none, set: [stages.1.transfer=none], seeds: [0, 1]}}
  - {{name: both, against: none, seeds: [0, 1]}}"""
    (cluster.folder / "mine.yaml").write_text(study)
    flags = ["mine.yaml", "--data", small_data, "--out", "out", "--no-meteor"]
    array = cluster.sbatch("study.sh", *flags, options="--array=1-2 --nodes=2 --cpus-per-task=1")
    for number in (1, 2):
        Job(f"{array.number}_{number}", array.folder).ends("COMPLETED")
    table = (cluster.folder / "out/table.md").read_text()
    assert "| none | 2 |" in table and "| both | 2 |" in table
    parents = "select value from tags where key = 'mlflow.parentRunId'"
    assert len(found := ask_mlflow(cluster.folder, parents)) == 4 and len(set(found)) == 1


def test_the_large_template_fine_tunes_a_pretrained_model_under_zero_3(
    cluster, vision_language_model
):
    photos = cluster.folder / "photos"
    write_scenes(photos, {"train": 6, "val": 3})
    data = ["--data", photos / "captions.json", "--images", photos]
    flags = ["--from", vision_language_model("qwen2_5_vl"), "--deepspeed_config", "zero3"]
    flags += ["--set", "decoding.max_length=3", "--set", "pretrained.vision=connector"]
    job = cluster.sbatch("large.sh", *data, *flags, options="--ntasks-per-node=1 --cpus-per-task=1")
    assert "ZeRO 3 on 2 cpu rank(s)" in job.ends("COMPLETED").log
    assert job["NodeList"] == "n[1-2]"
    record = json.loads((cluster.folder / "runs/pretrained-large/model/paracap.json").read_text())
    assert record["training"]["step"] == 2
