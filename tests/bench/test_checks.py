"""`paracap check`, with the CPU in the place of a GPU."""

import pytest

from paracap.trainer.bench.checks import cases, passes, runner
from paracap.trainer.bench.random_models import TINY
from paracap.trainer.engine.engine import Engine
from paracap.trainer.models import compiling
from paracap.trainer.tasks.self_critical import SelfCriticalTask

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _small(monkeypatch, group):
    monkeypatch.setattr(compiling, "BACKEND", "aot_eager")
    monkeypatch.setattr(runner, "SMOLVLM_256M", TINY)
    monkeypatch.setattr(runner, "BASE", cases.shared_case("caption").spec)


def test_every_check_passes_and_the_table_has_the_speeds(paracap):
    assert "add --device cpu" in paracap("check").err
    done = paracap("check", "--device", "cpu")
    assert done.status == 0, done.out
    for name in (
        "bridge, updown",
        "zero3, fp16 autocast",
        "compiled",
        "resume",
        "a whole training",
    ):
        assert f"| {name} | ok |" in done.out
    assert done.out.count("TFLOP/s") == 2


def test_a_wrong_result_fails_and_what_cannot_run_is_named(paracap, monkeypatch):
    real = passes._gradient
    monkeypatch.setattr(passes, "_gradient", lambda *a: real(*a) * (1.2 if a[2] == "bf16" else 1))
    monkeypatch.setattr(passes, "compiled_losses", lambda *_: 1 / 0)
    monkeypatch.setattr(runner, "find_spec", lambda name: None)
    monkeypatch.setattr(runner, "_DECODERS", ["att2in"])
    done = paracap("check", "--device", "cpu")
    assert done.status == 1 and "3 of 18 checks failed" in done.out
    assert "| bf16, att2in | failed |" in done.out and "ZeroDivisionError" in done.out
    assert "| a whole training | left out | it needs deepspeed and mlflow |" in done.out


def test_a_resume_that_loads_nothing_fails(group, tmp_path, monkeypatch):
    from paracap.trainer.bench.checks.engines import check_resume

    monkeypatch.setattr(Engine, "load", lambda *_: None)
    with pytest.raises(cases.MismatchError):
        check_resume(cases.shared_case("caption"), tmp_path, group)


def test_a_training_whose_rewards_are_not_finite_fails(group, tmp_path, monkeypatch):
    real = SelfCriticalTask.rewards
    monkeypatch.setattr(SelfCriticalTask, "rewards", lambda *a: real(*a) * float("nan"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cases.MismatchError, match="2 steps were not finite, from stage reward"):
        runner._whole_training(group)
