"""SPICE's guards. CoreNLP cannot be had without the internet, so a script stands in for Java."""

import shutil
import sys

import pytest

from paracap.trainer.metrics import spice
from paracap.trainer.metrics.scoring import score_captions

STAND_IN = """#!{python}
import json, sys, time
if sys.argv[1] == "-version":
    sys.exit(print('openjdk version "{version}"', file=sys.stderr))
images = json.load(open("in.json"))
rows = [
    {{"image_id": i["image_id"], "scores": {{"All": {{"f": (i["test"] in i["refs"]) / 2}}}}}}
    for i in images
]
{fault}
json.dump(rows, open(sys.argv[sys.argv.index("-out") + 1], "w"))
"""


@pytest.fixture
def corenlp(tmp_path, monkeypatch):
    for name in spice.CORENLP_JARS:
        (tmp_path / name).touch()
    monkeypatch.setenv(spice.CORENLP_FOLDER, str(tmp_path))
    return tmp_path


def scored(folder, monkeypatch, version="1.8.0_402", fault=""):
    java = folder / "java"
    java.write_text(STAND_IN.format(python=sys.executable, version=version, fault=fault))
    java.chmod(0o755)
    monkeypatch.setenv(spice.JAVA, str(java))
    return score_captions(["A dog\r.", "a cat"], [["a dog"], ["a cow"]], spice=True)


def test_the_score_is_the_mean_over_tokenized_images(corenlp, monkeypatch):
    found = scored(corenlp, monkeypatch)
    assert (found.values["SPICE"], found.missing) == (0.25, {})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"version": "17.0.15"}, "does not run on Java 17. Install Java 8 or 11"),
        ({"fault": "sys.exit('OutOfMemoryError')"}, "status 1: OutOfMemoryError"),
        ({"fault": "sys.exit(0)"}, "did not score every image"),
        ({"fault": "rows.pop()"}, "did not score every image"),
        ({"fault": "rows[0]['scores']['All']['f'] = None"}, "did not score every image"),
        ({"fault": "time.sleep(60)"}, "stopped after"),
    ],
)
def test_a_failure_is_missing_and_never_zero(corenlp, monkeypatch, options, words):
    if "stopped" in words:
        monkeypatch.setattr(spice, "SECONDS_AN_IMAGE", (1 - spice.SECONDS_TO_START) / 2)
    found = scored(corenlp, monkeypatch, **options)
    assert "SPICE" not in found.values and "CIDEr" in found.values
    assert words in found.missing["SPICE"]


def test_without_corenlp_the_cure_is_named_and_nothing_is_downloaded(corenlp, monkeypatch):
    (corenlp / spice.CORENLP_JARS[1]).unlink()
    assert spice.CORENLP_DOWNLOAD in scored(corenlp, monkeypatch).missing["SPICE"]


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
def test_the_real_jar_starts_and_misses_only_corenlp(corenlp, monkeypatch):
    monkeypatch.setattr(spice, "JAVA_VERSIONS", range(100))
    cause = score_captions(["a dog"], [["a dog"]], spice=True).missing["SPICE"]
    assert "edu.stanford.nlp" in cause.replace("/", ".")
