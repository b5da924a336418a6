import os
import shutil
import subprocess

import pytest

from tests.slurm.jobs import SCRIPTS, Cluster, wait_until
from tests.support import ROOT, clean_environment, program


@pytest.fixture(scope="session", autouse=True)
def _private_cluster():
    """These tests cancel jobs, so they must never reach a real cluster."""
    if not os.environ.get("PARACAP_TEST_CLUSTER"):
        pytest.skip("only `make test-slurm` runs these tests")


@pytest.fixture
def cluster(tmp_path):
    """With the checkout's own scripts, and the real `paracap`."""
    path = f"{os.path.dirname(program('paracap'))}:{os.environ['PATH']}"
    environment = clean_environment(PATH=path, PYTHONPATH=str(ROOT), OMP_NUM_THREADS="1")
    yield Cluster(tmp_path, SCRIPTS, environment | {"TMPDIR": str(tmp_path)})
    subprocess.run(["scancel", "--user=root"], check=True)
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]), "an empty queue")


@pytest.fixture
def cheap(cluster, tmp_path):
    """With a copy of the scripts, whose site.sh puts a stand-in for `paracap` on the PATH."""
    cluster.scripts = shutil.copytree(SCRIPTS, tmp_path / "my job scripts")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/paracap").symlink_to(ROOT / "tests/slurm/stand_in.py")
    cluster.add_to_site(f'PATH="{tmp_path}/bin:$PATH"')
    return cluster
