import os
import shlex
import subprocess
from pathlib import Path

import pytest

from paracap.trainer.commands import build_parser
from tests.support import ROOT


def test_the_scripts_are_written_out_and_edits_are_kept(paracap, tmp_path):
    folder, templates = tmp_path / "new/jobs", sorted((ROOT / "slurm").iterdir())
    assert paracap("slurm", folder, "--json").json["written"] == [t.name for t in templates]
    for template in templates:
        assert (folder / template.name).read_bytes() == template.read_bytes()
    assert os.access(folder / "chain.sh", os.X_OK)

    (folder / "site.sh").write_text("export SBATCH_PARTITION=mine\n")
    (folder / "doctor.sh").unlink()
    again = paracap("slurm", folder, "--json")
    assert (again.json["written"], again.json["kept"]) == (["doctor.sh"], ["site.sh"])
    assert "site.sh differs" in again.err
    assert (folder / "site.sh").read_text() == "export SBATCH_PARTITION=mine\n"


def test_a_file_is_no_folder(paracap, tmp_path):
    (tmp_path / "file").touch()
    outcome = paracap("slurm", tmp_path / "file")
    assert outcome.status == 1
    assert "Name a folder" in outcome.err


@pytest.fixture
def chain(tmp_path):
    """Run chain.sh with an sbatch that only notes what it is given."""
    notes = tmp_path / "submitted"
    (tmp_path / "sbatch").write_text(f'#!/bin/sh\necho "$@" >>{notes}\necho 1\n')
    (tmp_path / "paracap").write_text("#!/bin/sh\n")
    for name in ("sbatch", "paracap"):
        (tmp_path / name).chmod(0o755)

    def run(flags):
        done = subprocess.run(
            [ROOT / "slurm/chain.sh", *flags.split()],
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )
        jobs = notes.read_text().splitlines() if notes.exists() else []
        return done.stderr, [job.partition(".sh ")[2] for job in jobs]

    return run


def test_the_chain_hands_shared_flags_to_both_trainings(chain):
    assert chain("--data=d --recipe r --deepspeed-config z --out o -- --set k=v -- --beam 2")[
        1
    ] == [
        "--data d --deepspeed_config z --out o/pretrain --recipe r",
        "--data d --deepspeed_config z --from o/pretrain --out o/finetune --set k=v",
        "o/finetune --beam 2",
    ]


def test_fine_tuning_in_the_chain_may_have_its_own_data_and_config(chain):
    _, jobs = chain("--data a --deepspeed_config x -- --data=b --deepspeed_config y --from m")
    first, second = (build_parser().parse_args(["train", *shlex.split(job)]) for job in jobs[:2])
    assert (first.data, first.deepspeed_config) == ([Path("a")], "x")
    assert (second.data, second.deepspeed_config, second.start.name) == ([Path("b")], "y", "m")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data a --data b", "--data is given twice"),
        ("--out a --out=b", "--out is given twice"),
        ("-- --out a", "Give --out before"),
    ],
)
def test_the_chain_refuses_a_second_path_before_it_submits(chain, flags, message):
    said, jobs = chain(flags)
    assert message in said
    assert jobs == []
