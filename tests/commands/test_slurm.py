import os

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
