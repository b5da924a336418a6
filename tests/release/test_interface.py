"""Every command, flag, recipe key and exported name of the release is still there."""

import importlib
import re
from pathlib import Path

import pytest
import yaml

from tests.release.released import FIXTURES, assert_includes, released

INTERFACE = released("interface.json")
TASKS = "{caption,self_critical,paraphrase,reconstruction}"


def resolved_recipe(path=FIXTURES / "resolved.yaml"):
    return yaml.safe_load(Path(path).read_text())


def spelt_out(key):
    """The keys that a row of the manual's table stands for, in the stage that has all tasks."""
    before, tasks, after = re.fullmatch(
        r"([^{]*)\{?([^}]*)\}?(.*)", key.replace("NAME", "1").replace("TASK", TASKS)
    ).groups()
    return [f"{before}{task}{after}" for task in tasks.split(",")]


def value_of(recipe, key):
    for part in key.split("."):
        recipe = recipe[int(part) if part.isdecimal() else part]
    return recipe


@pytest.fixture
def usage(paracap, capsys):
    """What the parser prints when it ends a command line by itself, and the status."""

    def parse(*words):
        with pytest.raises(SystemExit) as ending:
            paracap(*words)
        return ending.value.code, "".join(capsys.readouterr())

    return parse


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_a_command_takes_its_released_flags(usage, command):
    then = INTERFACE["commands"][command]
    status, manual = usage(command, "--help")
    assert status == 0
    for flag in then["flags"]:
        name, *_ = words = flag.split()
        assert name in manual or name == "--local_rank"
        required = [word for other in then["required"] if other != name for word in (other, "1")]
        words *= 2 if name in then["repeatable"] else 1
        # The parser complains of an unknown flag last, so all else was right. Nothing is run.
        _, said = usage(command, *then["arguments"], *required, *words, "--unknown")
        assert said.endswith("unrecognized arguments: --unknown\n"), flag


def test_the_version_is_printed(usage):
    status, said = usage("--version")
    assert status == 0
    assert re.fullmatch(r"paracap \d\S+\n", said)


@pytest.mark.slow
def test_every_released_recipe_key_is_trained_with_and_recorded(run):
    then = resolved_recipe()
    keys = [key for row in INTERFACE["recipe_keys"] for key in spelt_out(row)]
    values = {key: value_of(then, key) for key in keys}
    settings = " ".join(f"--set '{key}={yaml.safe_dump(value)}'" for key, value in values.items())
    run(f"train --recipe resolved.yaml --data data --out run {settings}")
    assert_includes(resolved_recipe("run/recipe.yaml"), then)


@pytest.mark.parametrize("number", range(max(map(len, INTERFACE["recipe_keys"].values()))))
def test_every_released_choice_of_a_recipe_key_is_accepted(run, number):
    settings = [
        f"--set {key}={choices[number]}"
        for row, choices in INTERFACE["recipe_keys"].items()
        for key in spelt_out(row)
        if number < len(choices)
    ]
    needed = "--text text --set stages.1.schedule.warmup_steps=1 --set tokenizer.size=320"
    plan = run(f"train --recipe resolved.yaml --data data --dry-run {needed} {' '.join(settings)}")
    assert [stage["name"] for stage in plan["stages"]] == ["text", "all"]


@pytest.mark.parametrize("recipe", INTERFACE["recipes"])
def test_a_shipped_recipe_loads(paracap, fixtures, recipe):
    """The recipe is read before the data, so only the data may be at fault."""
    refusal = paracap("train", "--recipe", recipe, "--data", "absent", "--dry-run").err
    assert refusal.startswith("paracap: absent")


@pytest.mark.parametrize("study", INTERFACE["studies"])
def test_a_shipped_study_loads(paracap, fixtures, study):
    assert "There are no scores in new/scores" in paracap("study", study, "--out", "new").err


def test_the_released_names_are_exported():
    package, names = importlib.import_module("paracap"), INTERFACE["exports"]
    assert set(package.__all__) >= set(names)
    assert [getattr(package, name).__name__ for name in names] == names
