"""What the scripts ask of SLURM, and how they answer it, around a stand-in for `paracap`."""

import pytest

from tests.slurm.jobs import Job, wait_until


def warn(cluster, job):
    job.reaches(lambda: len(job.tasks) == 2)
    cluster.run("scancel", "--batch", "--signal=USR1", job.number)


def test_a_rank_starts_for_each_gpu_however_they_are_asked_for(cheap):
    ways = {
        "": ["n1", "n2"],
        "--gpus-per-node=2": ["n1", "n1", "n2", "n2"],
        "--gres=gpu:2 --nodes=1 --nodelist=n2": ["n2", "n2"],
        "--gpus-per-task=1 --ntasks-per-node=2": ["n1", "n1", "n2", "n2"],
        "--gpus=2": ["n1", "n2"],
    }
    jobs = [cheap.sbatch("pretrain.sh", "--out", "a b.sh c", options=way) for way in ways]
    for job, nodes in zip(jobs, ways.values(), strict=True):
        tasks = job.ends("COMPLETED").tasks
        assert [task["SLURMD_NODENAME"] for task in tasks] == nodes
        address = "n1" if len(set(nodes)) > 1 else "127.0.0.1"
        assert {task["MASTER_ADDR"] for task in tasks} == {address}
        assert all(task["words"] == ["train", "--out", "a b.sh c"] for task in tasks)


def test_a_request_that_cannot_be_met_says_what_to_ask_for(cheap):
    jobs = {
        "--gpus-per-node": cheap.sbatch("pretrain.sh", options="--gpus=3"),
        "--ntasks-per-node=2": cheap.sbatch("pretrain.sh", options="--gres=gpu:2 -c1"),
        "--from RUN": cheap.sbatch("finetune.sh", "--data", "shards"),
    }
    for advice, job in jobs.items():
        assert advice in job.ends("FAILED").log
        assert not job.tasks


def test_without_flags_the_scripts_follow_each_other(cheap):
    finetune, evaluate = cheap.sbatch("finetune.sh"), cheap.sbatch("evaluate.sh")
    assert finetune.ends("COMPLETED").tasks[0]["words"] == ["train", "--from", "runs/scenes"]
    assert [task["words"] for task in evaluate.ends("COMPLETED").tasks] == [
        ["evaluate", "runs/scenes"]
    ]


def test_site_settings_reach_sbatch_or_the_job_says_that_they_did_not(cheap):
    cheap.add_to_site("export SBATCH_PARTITION=graceful SBATCH_GPUS_PER_TASK=1")
    script = cheap.scripts / "pretrain.sh"
    sourced = 'source "$1"/site.sh && sbatch "$1"/pretrain.sh'
    for words in ([script], ["bash", "-c", sourced, "-", cheap.scripts]):
        (job,) = cheap.jobs_in(cheap.run(*words).stdout)
        assert job.ends("COMPLETED")["Partition"] == "graceful"
        assert [task["SLURM_GPUS_ON_NODE"] for task in job.tasks] == ["1", "1"]
        assert "warning" not in job.log
    assert "SBATCH_PARTITION, which sbatch" in cheap.sbatch("pretrain.sh").ends("COMPLETED").log


def test_a_missing_paracap_is_found_before_the_queue(cheap):
    cheap.add_to_site("PATH=/nowhere")
    done = cheap.run(cheap.scripts / "pretrain.sh", check=False)
    assert done.returncode == 1
    assert "site.sh" in done.stderr


def test_a_port_is_held_from_before_the_ranks_listen(cheap):
    job = cheap.sbatch("pretrain.sh", "--slow", options="--nodes=1 --nodelist=n1")
    job.reaches(lambda: job.tasks)
    take = f"import socket; socket.socket().bind(('', {job.tasks[0]['MASTER_PORT']}))"
    on_the_node = ["ip", "netns", "exec", "n1", "python3", "-c", take]
    assert "already in use" in cheap.run(*on_the_node, check=False).stderr
    cheap.run("scancel", job.number)
    job.ends("CANCELLED")
    wait_until(lambda: cheap.run(*on_the_node, check=False).returncode == 0, "the port", 30)


def test_a_warned_job_that_fails_to_save_is_not_requeued(cheap):
    job = cheap.sbatch("pretrain.sh", "--slow", "--fail-to-save")
    warn(cheap, job)
    assert "The stand-in has failed." in job.ends("FAILED").log


def test_a_job_that_is_cancelled_while_it_saves_is_not_requeued(cheap):
    job = cheap.sbatch("pretrain.sh", "--slow")
    warn(cheap, job)
    cheap.run("scancel", job.number)
    assert "The stand-in has saved." in job.ends("CANCELLED").log


def test_a_job_that_is_stopped_by_hand_neither_requeues_nor_counts_as_done(cheap):
    job = cheap.sbatch("pretrain.sh", "--slow")
    dependent = cheap.after(job)
    job.reaches(lambda: len(job.tasks) == 2)
    for rank in job.ranks().values():
        rank.terminate()
    assert "The same command resumes it." in job.ends("FAILED").log
    dependent.ends("CANCELLED")


def test_requeuing_has_an_end(cheap):
    cheap.add_to_site("PARACAP_MOST_REQUEUES=0")
    job = cheap.sbatch("pretrain.sh", "--slow")
    warn(cheap, job)
    assert "was requeued 0 times" in job.ends("FAILED").log


@pytest.mark.parametrize("partition", ["main", "graceful"])
def test_a_preempted_job_saves_and_comes_back(cheap, partition):
    job = cheap.sbatch("pretrain.sh", "--slow", options=f"--partition={partition}")
    dependent = cheap.after(job)
    job.reaches(lambda: len(job.tasks) == 2)
    cheap.run("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    assert "The stand-in has saved." in job.ends("COMPLETED", restarts=1).log
    assert dependent.ends("COMPLETED")["StartTime"] >= job["EndTime"]


def test_a_job_that_loses_a_node_comes_back(cheap):
    job = cheap.sbatch("pretrain.sh", "--slow")
    job.reaches(lambda: len(job.tasks) == 2)
    cheap.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    resumed = cheap.run("scontrol", "update", "NodeName=n2", "State=RESUME", check=False)
    # SLURM refuses so if the node has come back by itself.
    assert resumed.returncode == 0 or "Invalid node state" in resumed.stdout + resumed.stderr
    wait_until(lambda: job["JobState"] == "COMPLETED", "the second start", 300)
    assert job["Restarts"] == "1"


def test_the_chain_waits_for_an_array_of_sharding_jobs(cheap):
    array = cheap.sbatch("shards.sh", "c.json", options="--array=0-2 --hold")
    waiting = f"--dependency=afterok:{array.number}"
    first, _, last = cheap.jobs_in(cheap.run(cheap.scripts / "chain.sh", waiting).stdout)
    assert first["Dependency"].startswith(f"afterok:{array.number}")
    cheap.run("scontrol", "release", array.number)
    last.ends("COMPLETED")
    parts = [Job(f"{array.number}_{index}", cheap.folder).tasks[0]["words"] for index in range(3)]
    assert parts == [["shards", "--part", f"{part}/3", "c.json"] for part in (1, 2, 3)]


def test_the_chain_hands_each_flag_to_its_job(cheap):
    flags = "--nodes 1 --data=d --ntasks-per-node=2 --recipe r --out o -- --set k=v -- --beam 2"
    submitter = cheap.sbatch("chain.sh", *flags.split()).ends("COMPLETED")
    jobs = [job.ends("COMPLETED") for job in cheap.jobs_in(submitter.log)]
    assert [[" ".join(task["words"]) for task in job.tasks] for job in jobs] == [
        2 * ["train --data d --out o/pretrain --recipe r"],
        2 * ["train --data d --from o/pretrain --out o/finetune --set k=v"],
        ["evaluate o/finetune --beam 2"],
    ]
    assert [job["NumNodes"] for job in jobs] == ["1", "1", "1"]


def test_the_chain_ends_at_a_failure(cheap):
    first, *rest = cheap.jobs_in(cheap.run(cheap.scripts / "chain.sh", "--fail").stdout)
    first.ends("FAILED")
    assert [job.ends("CANCELLED").log for job in rest] == ["", ""]


def test_a_chain_that_sbatch_refuses_leaves_no_job(cheap):
    script = cheap.scripts / "evaluate.sh"
    script.write_text(script.read_text().replace("--nodes=1", "--partition=misspelt"))
    done = cheap.run(cheap.scripts / "chain.sh", "--slow", check=False)
    assert done.returncode == 1
    assert len([job.ends("CANCELLED") for job in cheap.jobs_in(done.stdout)]) == 2
