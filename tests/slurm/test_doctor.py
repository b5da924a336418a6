"""`paracap doctor` on an allocation."""

import json
import re

from tests.support import make_scene_shards


def findings(text):
    found = json.loads(re.search(r"^\[$.*^\]$", text, re.M | re.S)[0])
    return [(finding["check"], finding["status"], *finding["hosts"]) for finding in found], found


def test_a_sound_allocation_passes(cluster, small_data):
    job = cluster.sbatch("doctor.sh", "--data", small_data, "--json")
    summary, found = findings(job.ends("COMPLETED").log)
    checks = ["versions", "compiler", "devices", "precision", "collective", "data", "disk", "java"]
    assert [(check, *hosts) for check, _, *hosts in summary] == [(c, "n1", "n2") for c in checks]
    assert "among 2 ranks" in found[4]["text"]
    assert not list(cluster.folder.glob(".paracap*"))


def test_nodes_that_see_other_files_or_cannot_use_their_gpus_fail(cluster):
    # Each node has a folder of its own under one name, as with a local scratch disk.
    for node, train in (("n1", 3), ("n2", 4)):
        make_scene_shards(cluster.folder / node, train, 1, 1)
    (cluster.folder / "scratch").mkdir()
    local = 'mount --bind "$SLURMD_NODENAME" scratch && exec paracap doctor "$@"'
    flags = ["--data", "scratch/data", "--out", "scratch/run", "--json"]
    srun = ["srun", "--nodes=2", "--ntasks=2", "--gpus-per-task=1", "--time=15"]
    done = cluster.run(*srun, "unshare", "--mount", "sh", "-c", local, "-", *flags, check=False)
    assert done.returncode == 1
    assert [finding for finding in findings(done.stdout)[0] if finding[1] == "failed"] == [
        ("devices", "failed", "n1", "n2"),
        ("data", "failed", "n1", "n2"),
        ("disk", "failed", "n2"),
    ]
