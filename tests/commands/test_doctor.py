import json
import subprocess

import pytest

from paracap.trainer.distributed.launch import rank_variables
from tests.release.released import released
from tests.support import ROOT, clean_environment, free_port, program

pytestmark = pytest.mark.slow


def doctor(folder, *flags, **variables):
    return subprocess.run(
        [program("paracap"), "doctor", *map(str, flags)],
        cwd=folder,
        env=clean_environment(**{"PYTHONPATH": str(ROOT), **variables}),
        capture_output=True,
        text=True,
        timeout=600,
    )


def test_two_ranks_give_one_report_and_fail_for_what_is_wrong_alone(small_data, tmp_path):
    done = doctor(tmp_path, "--ranks", 2, "--data", small_data, "--min-bandwidth", 1e6, "--json")
    found = {finding["check"]: finding for finding in json.loads(done.stdout)}
    assert done.returncode == 1
    assert [check for check in found if found[check]["status"] == "failed"] == ["collective"]
    assert "among 2 ranks, under 1e+06" in found["collective"]["text"]
    assert set(found["data"]) >= set(released("outputs.json")["keys_of_slow"]["doctor"])
    assert "43 train" in found["data"]["text"]
    assert "deepspeed 0." in found["versions"]["text"]
    assert list(tmp_path.iterdir()) == []


def test_a_rank_that_is_left_alone_still_checks_its_node(tmp_path):
    (tmp_path / "deepspeed.py").write_text("raise ImportError('built for another CUDA')")
    alone = rank_variables(0, 2, free_port())
    done = doctor(tmp_path, "--wait", 1, PYTHONPATH=f"{tmp_path}:{ROOT}", **alone)
    assert done.returncode == 1
    assert "no answer in 1 s" in " ".join(done.stdout.split())
    assert done.stdout.endswith("Failed: versions, collective.\n")


def test_a_torch_that_does_not_load_gives_no_traceback(tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libcudart.so: cannot open')")
    done = doctor(tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT}")
    assert done.returncode == 1
    assert done.stderr.startswith("paracap: The libraries do not load (libcudart.so")
