"""The private cluster itself, started once more inside the one that runs these tests."""

import signal
import subprocess

import psutil
import pytest

from tests.support import ROOT

SCRIPT = ROOT / "tests/slurm/cluster.sh"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_an_interruption(number):
    command = [SCRIPT, "srun", "--nodes=2", "sh", "-c", "echo started; sleep 600"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as cluster:
        assert cluster.stdout.readline() == "started\n"
        family = cluster.children(recursive=True)
        assert {"munged", "slurmctld", "slurmd"} <= {member.name() for member in family}
        cluster.send_signal(number)
    assert psutil.wait_procs(family, timeout=60)[1] == []


def test_without_root_it_says_that_nothing_ran():
    as_nobody = ["setpriv", "--reuid=65534", "bash", "-s", "true"]
    done = subprocess.run(
        as_nobody, input=SCRIPT.read_text(), capture_output=True, text=True, cwd="/"
    )
    assert done.returncode == 77
    assert "THE SLURM TESTS DID NOT RUN: the private cluster needs root." in done.stderr
