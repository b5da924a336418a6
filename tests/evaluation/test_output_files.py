"""A command replaces only what Paracap wrote, and keeps test photos' names out of a model."""

import json
from pathlib import Path

import pytest
from PIL import Image

from paracap.trainer.artifacts import model_folder
from paracap.trainer.evaluation import aligner
from tests.support import snapshot

pytestmark = pytest.mark.usefixtures("trained")

RUN = "study/runs/constrained.0"
EVALUATE = "evaluate updown-bpe --data data --no-meteor"
DRAWING = [
    f"explain {RUN} pictures/test/00030.png --out",
    f"curves {RUN} --out",
    f"pointing {RUN} --data data --histogram",
]


@pytest.fixture
def refuses(paracap, monkeypatch):
    """Check that a command line fails before it loads a model, and changes no file."""

    def check(line):
        before = snapshot(Path())
        with monkeypatch.context() as patch:
            for module in (model_folder, aligner):
                patch.setattr(module, "load_model", lambda *_: pytest.fail("a model was loaded"))
            refusal = paracap(*line.split())
        assert refusal.status == 1
        assert snapshot(Path()) == before
        return refusal.err

    return check


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["png", "jpg", "pdf"])
@pytest.mark.parametrize("line", DRAWING)
def test_only_paracaps_own_picture_is_replaced(line, suffix, paracap, refuses):
    Image.new("RGB", (9, 9)).save(f"mine.{suffix}")
    assert f"mine.{suffix} exists" in refuses(f"{line} mine.{suffix}")
    for _ in range(2):
        assert paracap(*line.split(), f"new/drawn.{suffix}").status == 0


def test_only_paracaps_own_unchanged_results_are_replaced(paracap, refuses):
    Path("human.json").write_text(json.dumps([{"image_id": 30, "caption": "Our garden."}]))
    assert "human.json exists" in refuses(f"{EVALUATE} --out human.json")

    out = Path("out.json")
    out.touch()  # As mktemp leaves it.
    for limit in (2, 2, 9):
        assert paracap(*EVALUATE.split(), "--out", out, "--max-length", limit).status == 0
    out.write_text(out.read_text().replace('"caption": "', '"caption": "Corrected: ', 1))
    assert "out.json exists" in refuses(f"{EVALUATE} --out out.json")


@pytest.mark.parametrize("line", [*DRAWING, f"{EVALUATE} --out", f"{EVALUATE} --html"])
def test_a_place_that_takes_no_file_is_refused(line, refuses):
    Path("folder.png").mkdir()
    assert "folder.png is not a file" in refuses(f"{line} folder.png")
    assert "Nothing can be written into" in refuses(f"{line} fp32.json/new.png")


def test_two_outputs_cannot_share_a_name(refuses):
    assert "both name same" in refuses(f"{EVALUATE} --out same --html same")


@pytest.mark.parametrize(
    ("model", "folder"),
    [(RUN, RUN), (f"{RUN}/model", RUN), (f"{RUN}/stages/02-pictures", RUN), ("updown-bpe", ".")],
)
def test_results_go_into_the_run_or_the_working_folder(model, folder, paracap):
    Path(RUN, "results-val.json").unlink()
    before = snapshot(Path())
    assert paracap("evaluate", model, "--data", "data", "--split", "val", "--no-meteor").status == 0
    new = snapshot(Path()).keys() - before.keys()
    assert {path for path in new if path.parent != Path(RUN, "scores")} == {
        Path(folder, "results-val.json")
    }


def test_results_stay_out_of_a_model_that_is_the_working_folder(refuses, monkeypatch):
    monkeypatch.chdir("updown-bpe")
    assert "Name a file elsewhere with --out" in refuses("evaluate . --data ../data")
