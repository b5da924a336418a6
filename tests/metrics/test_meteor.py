import os
import sys

import pytest
from pycocoevalcap.meteor.meteor import Meteor

from paracap.trainer.metrics.meteor import MeteorUnavailableError, meteor_score
from paracap.trainer.metrics.scoring import score_captions
from tests.metrics.oracle import needs_java, official_arguments, official_tokenization

ANSWERS_EVERYTHING = """
for line in sys.stdin:
    with open(sys.argv[0] + ".input", "a") as record:
        record.write(line)
    print("0.25\\n" * (line.count("|||") + 1) if line.startswith("EVAL") else "1.0 2.0\\n", end="")
    sys.stdout.flush()
"""


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    def install(program):
        java = tmp_path / "java"
        java.write_text(
            f"#!{sys.executable}\nimport os, sys, time\n"
            f"open(sys.argv[0] + '.pid', 'w').write(str(os.getpid()))\n{program}\n"
        )
        java.chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


def assert_java_is_gone(folder):
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder / "java.pid").read_text()), 0)


def why_missing():
    scores = score_captions(["a dog", "a cat"], [["a dog"], ["a cat"]], meteor=True)
    assert list(scores.values) == ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
    assert "--no-meteor" in scores.missing["METEOR"]
    return scores.missing["METEOR"]


@pytest.mark.slow
@needs_java
def test_equals_pycocoevalcap_despite_line_breaks_and_a_decimal_comma(monkeypatch, capfd):
    candidates = ["A dog is running ||| fast.", "", "Un café, 1 1/2 cups", "two cats on a sofa"]
    references = [
        ["A dog runs quickly.", "a brown ||| dog"],
        ["A man rides a bike."],
        ["1 1/2 cups in a café", ""],
        ["Cats lying on a couch", "two kittens sleep"],
    ]
    tokenized = [text for [text] in official_tokenization([[text] for text in candidates])]
    arguments = official_arguments(tokenized, official_tokenization(references))
    official = Meteor()
    with official.meteor_p:
        expected, _ = official.compute_score(*arguments)
    capfd.readouterr()

    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    candidates[0] = "A dog\ris\u2028running\x0b|||\x0cfast.\n"
    scores = score_captions(candidates, references, meteor=True)

    assert scores.missing == {}
    assert list(scores.values)[3:] == ["Bleu_4", "METEOR", "ROUGE_L", "CIDEr"]
    assert 0 < expected < 1
    assert scores.values["METEOR"] == pytest.approx(expected, abs=1e-12)
    assert capfd.readouterr() == ("", "")


def test_captions_cannot_break_the_protocol(fake_java, tmp_path):
    fake_java(ANSWERS_EVERYTHING)
    assert meteor_score(["a|||b\rc"], [["d\ne", "f|||g"]]) == 0.25
    assert (tmp_path / "java.input").read_text().splitlines() == [
        "SCORE ||| d e ||| fg ||| ab c",
        "EVAL ||| 1.0 2.0",
    ]
    assert_java_is_gone(tmp_path)


def test_without_java(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no `java` on PATH" in why_missing()


def test_without_pycocoevalcap(fake_java, monkeypatch):
    fake_java(ANSWERS_EVERYTHING)
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    assert "pip install pycocoevalcap" in why_missing()


def test_java_that_cannot_start(fake_java, tmp_path):
    fake_java("")
    (tmp_path / "java").write_bytes(b"\0")
    assert "did not start" in why_missing()


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("sys.exit('OutOfMemoryError')", "exit status 1: OutOfMemoryError"),
        ("input(); print('1.0 2.0', flush=True); os.kill(os.getpid(), 9)", "exit status -9"),
        ("sys.stderr.write('noise ' * 100_000); sys.exit(3)", "exit status 3"),
        ("input(); print('Error: no', flush=True); time.sleep(600)", "Error: no"),
        (ANSWERS_EVERYTHING.replace("0.25", "0,25"), "0,25"),
        (ANSWERS_EVERYTHING.replace("0.25", "25.0"), "25.0"),
    ],
    ids=["dies at once", "is killed", "floods stderr", "talks", "decimal comma", "out of range"],
)
def test_java_that_fails(fake_java, tmp_path, program, cause):
    fake_java(program)
    assert cause in why_missing()
    assert_java_is_gone(tmp_path)


@pytest.mark.parametrize("words", [1, 500_000], ids=["on reading", "on a full pipe"])
@pytest.mark.slow
def test_java_that_hangs(fake_java, tmp_path, words):
    fake_java("time.sleep(600)")
    with pytest.raises(MeteorUnavailableError, match="did not answer for 2 s"):
        meteor_score(["dog " * words], [["a dog"]], silence_limit=2)
    assert_java_is_gone(tmp_path)
