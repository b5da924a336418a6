import csv
import json
import shutil
import statistics
from collections import Counter
from pathlib import Path

import pytest
from mlflow import MlflowClient
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import file_sha256
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.commands import study as command
from paracap.trainer.studies.definition import load_study, shipped_studies
from paracap.trainer.studies.scores import Outcome, ScoreFolder
from paracap.trainer.studies.study_plot import plot_study
from paracap.trainer.studies.summary import summarise
from paracap.trainer.training import stages
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records import previews
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from tests.support import ROOT, TINY_RECIPE, make_scene_shards
from tests.training.mishaps import StopAfter

STUDY = """
setups:
  - {name: own, recipe: tiny.yaml, set: [model.dropout=0.1, stages.0.max_steps=3]}
  - {name: other, recipe: tiny.yaml, data: small}
cells:
  - {name: none, set: [stages.pictures.transfer=none], seeds: [0, 1], paper: {CIDEr: 0.926}}
  - {name: both, seeds: [0, 1], against: none}
  - {name: text, until: text, seeds: [0]}
  - {name: elsewhere, setup: other, seeds: [0], against: none}
"""


@pytest.fixture
def study_file(tmp_path):
    shutil.copy(TINY_RECIPE, tmp_path)
    (tmp_path / "mine.yaml").write_text(STUDY)
    return tmp_path / "mine.yaml"


@pytest.mark.slow
def test_a_study_shares_stages_resumes_and_writes_its_tables(
    study_file, small_data, group, tmp_path, paracap, monkeypatch
):
    trained, run_stage = Counter(), stages.StageLoop.run

    def counting(loop):
        steps = run_stage(loop)
        trained[loop._plan.stage.name] += 1
        return steps

    monkeypatch.setattr(stages.StageLoop, "run", counting)
    monkeypatch.setattr(previews, "DRAWN", 0)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    monkeypatch.chdir(tmp_path)
    out, other = tmp_path / "out", make_scene_shards(tmp_path / "other", train=9)
    tables = ["study", study_file, "--out", out]
    words = [*tables, "--data", small_data, "--data", f"small={other}", "--no-meteor"]
    assert "also needs --data small=DATA" in paracap(*tables, "--data", small_data).err
    assert "Give --data" in paracap(*tables).err

    with monkeypatch.context() as patch:
        patch.setattr(command, "StopRequest", lambda: StopAfter(12))
        assert "Stopped by a signal" in paracap(*words).err
    assert (
        "epochs: was 1, now 2"
        in paracap(*words, "--set", "stages.1.epochs=2", "--scores", tmp_path / "none").err
    )
    assert "| none | 1 of 2 |" in paracap(*words, "--part", "1/3").out
    rows = {row["cell"]: row for row in paracap(*words, "--json").json}
    assert trained == {"text": 3, "pictures": 5}

    (trial,) = [t for t in load_study(str(study_file)).trials if t.name == "both.1"]
    train(trial.recipe, Inputs(small_data), tmp_path / "alone", None, group)
    alone, shared = RunFolder(tmp_path / "alone"), RunFolder(out / "runs/both.1")
    assert len({file_sha256(run.model / "model.safetensors") for run in (alone, shared)}) == 1
    assert [x["loss"] for x in alone.metric_lines()] == [x["loss"] for x in shared.metric_lines()]

    scores = [
        paracap("evaluate", out / f"runs/both.{n}", "--no-meteor", "--json").json for n in (0, 1)
    ]
    ciders = [found["CIDEr"] for found in scores]
    expected = {"mean": statistics.fmean(ciders), "deviation": statistics.stdev(ciders)}
    assert rows["both"]["scores"]["CIDEr"] == pytest.approx(expected)
    pair = [out / "runs/both.0", out / "runs/both.1/results-test.json", "--data", small_data]
    compared = paracap("compare", *pair, "--json").json["CIDEr"]
    assert [compared["baseline"], compared["other"]] == pytest.approx(ciders)
    gain = expected["mean"] - rows["none"]["scores"]["CIDEr"]["mean"]
    assert rows["both"]["gain"]["difference"] == pytest.approx(gain, abs=1e-3)
    assert rows["elsewhere"]["gain"] is None
    assert "val/loss" in rows["text"]["scores"]

    markdown, latex = (out / "table.md").read_text(), (out / "table.tex").read_text()
    assert f"{100 * expected['mean']:.1f} ± {100 * expected['deviation']:.1f}" in markdown
    assert "| 92.6 |" in markdown and "& 92.6 &" in latex and "95\\%" in latex
    with (out / "table.csv").open() as stream:
        (line,) = [
            r for r in csv.DictReader(stream) if (r["cell"], r["score"]) == ("both", "CIDEr")
        ]
    assert float(line["high"]) == rows["both"]["gain"]["high"]
    assert Image.open(out / "plot.png").width > 500

    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("paracap").experiment_id])
    (parent,) = [run.info.run_id for run in runs if run.info.run_name == "out"]
    children = {r.info.run_name for r in runs if r.data.tags.get("mlflow.parentRunId") == parent}
    assert children == {f"out/{path.name}" for path in (out / "runs").iterdir()}
    assert len(children) == 6
    metrics = {run.info.run_name: run.data.metrics for run in runs}
    assert metrics["out/none.1"]["evaluate/test/CIDEr"] > 0
    assert metrics["out"]["both/test/CIDEr"] == pytest.approx(expected["mean"])
    assert metrics["out"]["both/gain/high"] == rows["both"]["gain"]["high"]
    assert "table.md" in [file.path for file in client.list_artifacts(parent)]

    # The scores alone carry a study to another machine.
    moved = ["study", study_file, "--out", tmp_path / "moved", "--scores", out / "scores"]
    assert paracap(*moved, *words[4:]).status == 0
    assert (tmp_path / "moved/table.md").read_text() == markdown
    assert not (tmp_path / "moved/runs").exists()
    assert "comes from other settings" in paracap(*moved, "--set", "model.width=32").err
    assert "from other data" in paracap(*moved, "--data", other, "--data", f"small={other}").err
    assert "SPICE is missing from none.0, none.1" in paracap(*moved, *words[4:], "--spice").err
    kept = json.loads((out / "scores/both.0.json").read_text())
    assert kept["steps"] == {"text": 3, "pictures": 7}
    kept["test"]["METEOR"], kept["extractor"]["weights"] = 0.2, "other"
    (out / "scores/both.0.json").write_text(json.dumps(kept))
    assert "METEOR is missing from none.0, none.1, both.1" in paracap(*moved).err
    assert "they differ in: weights" in paracap(*moved, *words[4:]).err
    (out / "study.json").write_text('{"format": "paracap-study", "version": 2}')
    assert "Upgrade Paracap" in paracap(*tables).err


@pytest.mark.slow
def test_a_study_reports_the_pointing_of_the_pointing_command(
    small_data, group, tmp_path, paracap, monkeypatch
):
    entities, out = tmp_path / "entities", tmp_path / "out"
    for part in ("Sentences", "Annotations"):
        (entities / part).mkdir(parents=True)
    for sample in Dataset(small_data).split("test").texts():
        name, words = Path(sample.file).stem, ("red", "blue", "green", "circle", "square", "a")
        (entities / f"Sentences/{name}.txt").write_text("\n".join(f"[/EN#1 {w}]" for w in words))
        (entities / f"Annotations/{name}.xml").write_text(
            "<a><size><width>2</width><height>2</height></size><object><name>1</name><bndbox>"
            "<xmin>0</xmin><ymin>0</ymin><xmax>1</xmax><ymax>2</ymax></bndbox></object></a>"
        )
    (tmp_path / "study.yaml").write_text(f"""
seeds: [0]
setups: [{{name: own, recipe: {ROOT}/tests/constrained.yaml, set: [stages.1.epochs=1]}}]
cells: [{{name: with}}, {{name: without, set: [stages.1.tasks.caption.constraint=null]}}]
""")
    monkeypatch.setattr(previews, "DRAWN", 0)
    given = ["--data", small_data, "--entities", entities, "--json"]
    rows = paracap("study", tmp_path / "study.yaml", "--out", out, "--no-meteor", *given).json
    constrained, plain = (row["scores"] for row in rows)
    models = paracap("pointing", out / "runs/with.0", out / "runs/without.0", *given).json
    assert constrained["constraint_pointing"]["mean"] == models[0]["best_region"]
    assert constrained["pointing"] != constrained["constraint_pointing"]
    assert plain["pointing"]["mean"] == models[1]["best_region"]
    assert "constraint_pointing" not in plain


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("until: text", "untill: text", "line 8: unknown key 'untill'. Did you mean 'until'"),
        ("until: text", "until: txet", "cell text: there is no stage 'txet'"),
        ("setup: other", "setup: othr", "there is no setup 'othr'"),
        ("1], against: none", "1], against: nine", "there is no cell 'nine'"),
        ("name: both", "name: none", "comes twice"),
        ("name: both", "name: ../both", "Use letters, digits"),
        ("transfer=none", "transfr=none", "cell none: .*transfer"),
        ("model.dropout=0.1", "seed=3", "Give --seeds"),
        ("until: text", "sweep: {learning_rate: [1]}", "several.*stages.text.optimizer.learning"),
        ("until: text", "sweep: {droput: [0]}", "no key 'droput' to sweep. Did you mean 'dropout'"),
        ("until: text", "sweep: {model.dropout: [7]}", "cell text-7: .*less than 1"),
        ("until: text", "sweep: {model.dropout: 0.1}", "line 8: .*must be a valid list"),
        ("until: text", "sweep: {model.dropout: [0.1, 0.1]}", "comes twice"),
        ("until: text", "sweep: {seed: [1, 2]}", "Give --seeds"),
        ("setups:", "version: 2\nsetups:", "Upgrade Paracap"),
    ],
)
def test_a_faulty_study_is_refused_with_its_place(study_file, old, new, words):
    study_file.write_text(STUDY.replace(old, new))
    with pytest.raises(UserError, match=words):
        load_study(str(study_file))


@pytest.mark.parametrize("name", shipped_studies())
def test_every_cell_of_a_shipped_study_trains_something_else(name):
    trials = load_study(name).trials
    assert len({trial.key() for trial in trials}) == len(trials)
    if (paper := name.removesuffix("-small")) + "-small" in shipped_studies():
        assert len(load_study(name).groups()) < len(trials) or paper == "reconstruction"
        full, small = (load_study(paper + size) for size in ("", "-small"))
        assert {cell.name for cell in full.cells} <= {cell.name for cell in small.cells}


def test_a_study_can_set_the_seeds_of_all_its_cells(study_file):
    study_file.write_text(f"seeds: [7]{STUDY}")
    assert [trial.recipe.seed for trial in load_study(str(study_file)).trials] == [7] * 4
    assert [trial.recipe.seed for trial in load_study(str(study_file), [], [8]).trials] == [8] * 4


@pytest.mark.slow
@pytest.mark.parametrize("scores", sorted(ROOT.glob("docs/scores/*")), ids=lambda path: path.name)
def test_the_published_tables_are_those_of_the_kept_scores(scores, tmp_path, paracap):
    assert paracap("study", scores.name, "--scores", scores, "--out", tmp_path).status == 0
    assert (tmp_path / "table.md").read_text() in (ROOT / "docs/results.md").read_text()


def test_a_sweep_is_the_product_of_its_lists_and_shows_its_values(study_file, tmp_path, paracap):
    sweep = "sweep: {pictures.learning_rate: [1e-3, 1e-2], decoding.beam: [1, 2]}"
    study_file.write_text(STUDY.partition("cells:")[0] + f"cells: [{{name: lr, {sweep}}}]")
    study, scores = load_study(str(study_file), seeds=[0]), ScoreFolder(tmp_path / "scores")
    found = [
        (t.recipe.stages[1].optimizer.learning_rate, t.recipe.decoding.beam) for t in study.trials
    ]
    assert found == [(1e-3, 1), (1e-3, 2), (1e-2, 1), (1e-2, 2)]
    assert len(study.groups()) == 2  # The rate is the second stage's, so they share the first.
    for number, trial in enumerate(study.trials):
        given = {"CIDEr": number / 10}
        scores.write(trial, Outcome(trial.key(), "", {}, {}, given, given, []))
    words = ["study", study_file, "--seeds", 0, "--scores", scores.path, "--out", tmp_path / "out"]
    table = paracap(*words).out
    assert (
        "| cell | pictures.learning_rate | decoding.beam | seeds | decoding | val CIDEr-D |"
        in table
    )
    assert "| lr-0.01-1 | 0.01 | 1 | 1 | greedy | 20.0 | 20.0 |" in table
    assert "pictures.learning\\_rate" in (tmp_path / "out/table.tex").read_text()
    with (tmp_path / "out/table.csv").open() as stream:
        assert {row["pictures.learning_rate"] for row in csv.DictReader(stream)} == {
            "0.001",
            "0.01",
        }
    axes = plot_study(summarise(study, scores, [])).axes[-1]
    curves = [one.lines[0].get_xydata().tolist() for one in axes.containers]
    assert curves == [[[1e-3, 0], [1e-2, 20]], [[1e-3, 10], [1e-2, 30]]]
    assert (axes.get_xlabel(), axes.get_xscale()) == ("pictures.learning_rate", "log")
    assert "also in --set" in paracap(*words, "--set", "decoding.beam=5").err
