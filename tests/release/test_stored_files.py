"""Shards, runs, models and studies of the release open whole, and give the same answers."""

import base64
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from safetensors.numpy import load_file

from tests.release.released import assert_includes, released
from tests.support import contents, stored_samples

OUTPUTS = released("outputs.json")
FP32 = "--deepspeed_config fp32.json"
RESUME = f"train --recipe two-stages.yaml --data data --text text {FP32} --out stopped-run"
PHOTOS = "pictures/test --n-best 3"


def assert_same_weights(folder, released_folder, tolerance):
    today, then = (load_file(Path(one, "model.safetensors")) for one in (folder, released_folder))
    for name in today.keys() | then.keys():
        np.testing.assert_allclose(today[name], then[name], atol=tolerance, rtol=0, err_msg=name)


@pytest.mark.parametrize("line", OUTPUTS["whole"])
def test_a_command_prints_what_the_release_printed(run, line):
    assert_includes(run(line), OUTPUTS["whole"][line])


@pytest.mark.slow
@pytest.mark.parametrize("line", OUTPUTS["keys"])
def test_a_command_prints_the_keys_that_the_release_printed(run, line):
    document = run(line)
    assert set(document[0] if isinstance(document, list) else document) >= {*OUTPUTS["keys"][line]}


@pytest.mark.slow
def test_the_stopped_run_resumes_to_the_weights_that_the_release_reached(run):
    report, then = run(RESUME), released("resumed.json")
    assert_includes(report, {"run": "stopped-run", "data": "data", **then["report"]})
    lines = map(json.loads, Path("stopped-run/metrics.jsonl").read_text().splitlines())
    assert_includes([line["loss"] for line in lines], then["losses"])
    # One update moves a weight by up to 5e-3 here, so a lost or repeated step would show.
    assert_same_weights("stopped-run/model", "transformer-word", 2e-4)
    assert_same_weights("stopped-run/model/paraphraser", "transformer-word/paraphraser", 0)
    captions = OUTPUTS["whole"][f"caption transformer-word {PHOTOS}"]
    assert [row["caption"] for row in run(f"caption stopped-run {PHOTOS}")] == [
        row["caption"] for row in captions
    ]


@pytest.mark.slow
def test_best_weights_from_before_the_stop_are_exported_if_nothing_beats_them(run):
    path = Path("stopped-run/checkpoints/stage02-step000000040/record.json")
    record = json.loads(path.read_text())
    del record["checksum"]
    record["state"]["stopping"]["best"] = [0.0, 0.0]  # A validation loss of 0.
    checksum = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:16]
    path.write_text(json.dumps({**record, "checksum": checksum}))

    run(RESUME)
    assert run("inspect stopped-run")["finished_stages"] == {"text": 90, "pictures": 60}
    line = f"caption stopped-run {PHOTOS}"
    assert_includes(run(line), OUTPUTS["whole"][line])


@pytest.mark.slow
def test_a_finished_run_of_a_study_is_scored_again_and_not_trained(run):
    weights = Path("study/runs/constrained.0/model/model.safetensors")
    before = weights.read_bytes()
    Path("study/scores/constrained.0.json").unlink()
    line = f"study study.yaml --data data --out study --no-meteor {FP32}"
    assert_includes(run(line), OUTPUTS["whole"][line])
    assert weights.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("model", ["transformer-word", "updown-bpe"])
def test_a_training_starts_from_a_released_model(run, model):
    """With a learning rate of almost 0, it must end with the model that it was given."""
    stage = {"name": "more", "tasks": {"caption": {}}, "optimizer": {"learning_rate": 1e-12}}
    recipe = {"stages": [{**stage, "max_steps": 1}], "tokenizer": {"min_count": 1}}
    Path("more.yaml").write_text(yaml.safe_dump(recipe))
    run(f"train --from {model} --recipe more.yaml --data data {FP32} --out more")
    length = run(f"inspect {model}")["decoding"]["max_length"]
    assert_includes(
        run(f"caption more {PHOTOS} --max-length {length}"),
        OUTPUTS["whole"][f"caption {model} {PHOTOS}"],
    )


def test_python_captions_as_the_manual_shows(fixtures):
    from paracap import Candidate, Captioner, UserError

    rows = OUTPUTS["whole"][f"caption transformer-word {PHOTOS}"]
    files, captions = ([row[key] for row in rows] for key in ("file", "caption"))
    captioner = Captioner.load("transformer-word", device="cpu", extractor=None, weights=None)
    assert captioner.caption(files[0]) == captions[0]
    with Image.open(files[1]) as picture:
        assert captioner.caption([Path(files[0]), picture], beam=3) == captions[:2]
    candidates = captioner.candidates(files[0], n_best=3)
    assert all(isinstance(candidate, Candidate) for candidate in candidates)
    found = [{"text": one.text, "log_probability": one.log_probability} for one in candidates]
    assert_includes(found, rows[0]["candidates"])

    twice = Captioner.load(["transformer-word", "transformer-word"])
    assert twice.caption(files, length_penalty=1.0, max_length=12) == captions
    sampling = {"sample": True, "temperature": 0.5, "seed": 1}
    assert captioner.caption(files, **sampling) == captioner.caption(files, **sampling)
    with pytest.raises(UserError, match="absent"):
        Captioner.load(fixtures / "absent")


def test_mlflow_runs_a_released_model(fixtures):
    import mlflow

    rows = OUTPUTS["whole"][f"caption transformer-word {PHOTOS}"][:3]
    first, second, third = (Path(row["file"]) for row in rows)
    photos = [first, second.read_bytes(), base64.b64encode(third.read_bytes()).decode()]
    model = mlflow.pyfunc.load_model("transformer-word", model_config={"device": "cpu"})
    params = {"beam": 3, "length_penalty": 1.0, "max_length": 12}
    assert model.predict(photos, params=params) == [row["caption"] for row in rows]


def test_released_shards_stay_as_they_are_and_can_grow(paracap, fixtures):
    line = "shards pictures/captions.json --images pictures --extractor scenes --shard-size 16"
    commands = {"data": line, "text": "shards sentences.jsonl --text"}
    before = {out: (contents(Path(out)), stored_samples(out)) for out in commands}
    for out, command in commands.items():
        assert not any(paracap(*command.split(), "--out", out, "--json").json["changes"].values())
        assert contents(Path(out)) == before[out][0]

    document = json.loads(Path("pictures/captions.json").read_text())
    Image.open("pictures/train/00000.png").rotate(90).save("pictures/train/new.png")
    document["images"].append({**document["images"][0], "filename": "new.png", "cocoid": 99})
    Path("pictures/captions.json").write_text(json.dumps(document))
    with Path("sentences.jsonl").open("a") as stream:
        stream.write('{"sentences": ["one more", "a further one"], "split": "train"}\n')
    for out, command in commands.items():
        changes = paracap(*command.split(), "--out", out, "--json").json["changes"]
        assert (changes["added"], changes["extracted"]) == (1, int(out == "data"))
        after = stored_samples(out)
        assert len(after) == len(before[out][1]) + 1
        assert all(after[name] == sample for name, sample in before[out][1].items())
