"""Tasks and decoders from other packages. test_launched.py trains them under every ZeRO stage."""

import json
import subprocess

import pytest

from tests.support import ROOT, TINY_RECIPE, clean_environment, program, run_to_end

UNSHUFFLE = """stages.text={name: text, tasks: {unshuffle: {batch: 8}}, epochs: 6,
    optimizer: {learning_rate: 0.02}, validation: {every_steps: 99}}"""


@pytest.fixture
def broken_plugin(tmp_path):
    info = tmp_path / "site/faulty-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    points = ["rhyme = faulty:RhymeTask", "bare = paracap.trainer.tasks.base:Task"]
    (info / "entry_points.txt").write_text("\n".join(["[paracap.tasks]", *points]))
    (info.parent / "faulty.py").write_text("import a_missing_library\n")
    return info.parent


@pytest.mark.slow
def test_a_plugins_task_trains_beside_a_broken_plugin_which_is_named(
    installed_plugin, broken_plugin, small_data, tmp_path, paracap
):
    path = f"{installed_plugin}:{broken_plugin}"
    command = [program("paracap"), "train", "--recipe", TINY_RECIPE, "--data", str(small_data)]
    done = run_to_end([*command, "--out", "run", "--set", UNSHUFFLE], tmp_path, PYTHONPATH=path)
    named = "task plug-in 'rhyme' of the package faulty fails to load (ModuleNotFoundError"
    assert done.stderr.count(named) == 1
    assert "task plug-in 'bare' of the package faulty fails to load (AttributeError" in done.stderr
    lines = list(map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines()))
    losses = [line["loss/unshuffle"] for line in lines if line["stage"] == "text"]
    assert losses[-1] < 0.7 * losses[0]

    # The model does not need the task that trained it, and this process has no plug-in.
    assert paracap("caption", tmp_path / "run", small_data.parent / "pictures/val").status == 0
    assert paracap("inspect", tmp_path / "run").status == 0

    refused = subprocess.run(
        [*command, "--set", "stages.text.tasks={rhyme: {}}"],
        cwd=tmp_path,
        env=clean_environment(PYTHONPATH=path),
        capture_output=True,
        text=True,
    )
    assert refused.returncode == 1
    assert named in refused.stderr and "Traceback" not in refused.stderr


def test_the_manual_shows_the_plugin_that_is_tested():
    _, code = (ROOT / "tests/plugin/paracap_example.py").read_text().split("\n\n", 1)
    assert code in (ROOT / "docs/extending.md").read_text()
