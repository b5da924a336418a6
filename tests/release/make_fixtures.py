"""Write `fixtures/` with the released Paracap. README.md says how to run it, and when not to."""

import argparse
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from data_shards.scenes import COLOURS, SHAPES, write_scenes
from trainer.studies.grids.definition import shipped_studies

import paracap
import trainer
from trainer.commands import build_parser
from trainer.recipes import shipped_recipes

FIXTURES = Path(__file__).resolve().with_name("fixtures")
PROGRAM = str(Path(sys.executable).with_name("paracap"))
FP32 = "--deepspeed_config fp32.json"
PHOTOS = "pictures/test/00030.png pictures/test/00031.png"

MODEL = """
tokenizer: {lowercase: true, strip_punctuation: true, size: 300}
model: {width: 12, heads: 2, feed_forward: 16, encoder_layers: 1, decoder_layers: 1, dropout: 0.0,
        lstm_size: 12, attention_size: 8, lstm_dropout: 0.0}
"""
# With the usual epsilon, Adam would turn the rounding of a zero gradient into a whole update.
OPTIMIZER = "optimizer: {learning_rate: 2e-2, epsilon: 1e-4, weight_decay: 0.01}"
INPUTS = {
    "fp32.json": '{"zero_optimization": {"stage": 2}, "bf16": {"enabled": false}}\n',
    "two-stages.yaml": f"""{MODEL}running: {{log_every_steps: 1}}
stages:
  - name: text
    tasks: {{paraphrase: {{batch: 8, corpus: text}}}}
    epochs: 30
    {OPTIMIZER}
    validation: {{every_steps: 1000}}
  - name: pictures
    tasks: {{caption: {{batch: 8}}}}
    epochs: 20
    {OPTIMIZER}
    schedule: {{name: cosine, warmup_steps: 2}}
    validation: {{every_steps: 35}}
""",
    "one-stage.yaml": f"""{MODEL}stages:
  - name: pictures
    tasks: {{caption: {{batch: 8}}}}
    epochs: 80
    {OPTIMIZER}
    validation: {{every_steps: 1000}}
""",
    "constrained.yaml": f"""{MODEL}stages:
  - name: text
    tasks: {{reconstruction: {{batch: 8}}}}
    epochs: 10
    {OPTIMIZER}
    validation: {{every_steps: 1000}}
  - name: pictures
    tasks: {{caption: {{batch: 8, constraint: {{}}}}}}
    epochs: 30
    {OPTIMIZER}
    validation: {{every_steps: 45}}
""",
    "study.yaml": """version: 1
seeds: [0]
setups:
  - {name: usual, recipe: constrained.yaml, set: [decoding.beam=2]}
cells:
  - {name: plain, set: [stages.pictures.tasks.caption.constraint=null], paper: {CIDEr: 0.9}}
  - {name: constrained, setup: usual, until: pictures, against: plain}
""",
    "all-tasks.yaml": f"""{MODEL}stages:
  - name: text
    tasks: {{reconstruction: {{batch: 4}}}}
    max_steps: 1
  - name: all
    tasks:
      caption: {{batch: 4, constraint: {{}}}}
      self_critical: {{batch: 4}}
      paraphrase: {{batch: 4}}
      reconstruction: {{batch: 4}}
    max_steps: 1
""",
}

TWO_STAGES = f"train --recipe two-stages.yaml --data data --text text {FP32}"
STUDY = f"study study.yaml --data data --out study --no-meteor {FP32}"
SHARDS = "shards pictures/captions.json --images pictures --extractor scenes --shard-size 16"

# Commands whose whole output is kept.
SAME_OUTPUT = [
    *(
        f"caption {model} pictures/test --n-best 3"
        for model in ("transformer-word", "att2in-unigram", "updown-bpe", "stopped-run")
    ),
    f"caption study/runs/constrained.0 {PHOTOS}",
    f"caption transformer-word stopped-run {PHOTOS} --n-best 2 --device cpu",
    f"caption updown-bpe {PHOTOS} --beam 5 --length-penalty 0.5 --max-length 6 --n-best 2",
    "paraphrase transformer-word 'we see one red circle' --n-best 2",
    "paraphrase stopped-run 'we see one blue cross' --beam 1",
    "evaluate att2in-unigram --data data --split val --no-meteor --out new.json",
    "evaluate study/runs/constrained.0 --no-meteor --by-character",
    "evaluate stopped-run --no-meteor --html page.html --images pictures --beside updown-bpe",
    "score study/runs/constrained.0/results-test.json data --no-meteor",
    "compare study/runs/constrained.0/results-test.json updown-bpe --data data",
    "explain study/runs/constrained.0 pictures/test/00030.png --out why.png",
    "explain att2in-unigram pictures/test/00030.png --out why.png --caption 'a red circle'",
    "curves study/runs/constrained.0 --out curves.png",
    "study study.yaml --out study",
    "study study.yaml --scores study/scores --out elsewhere",
    STUDY,
    "inspect data --verify --html page.html",
    "inspect text",
    "inspect pictures/captions.json --format karpathy",
    "inspect transformer-word",
    "inspect stopped-run",
    "inspect study/runs/constrained.0",
    f"{SHARDS} --out data",
    f"{SHARDS} --out new --part 1/2",
    "shards sentences.jsonl --text --out new",
]
# Commands whose values depend on the machine or on chance. Only their keys are kept.
SAME_KEYS = [
    f"caption transformer-word {PHOTOS} --sample --temperature 0.5 --seed 1 --n-best 2",
    "pointing study/runs/constrained.0 updown-bpe --data data --histogram pixels.png",
    "train --recipe two-stages.yaml --data data --text text --dry-run",
    "slurm jobs",
    "bench reward --repeats 1",
]
# The manual's keys for the commands that start more processes. Their own tests look these up.
KEYS_OF_SLOW = {
    "doctor": ["check", "status", "text", "hosts"],
    "drill": ["device", "kills", "same_weights", "same_metrics"],
}


def run(line):
    print(line, file=sys.stderr)
    done = subprocess.run([PROGRAM, *shlex.split(line), "--json"], stdout=subprocess.PIPE)
    done.check_returncode()
    return json.loads(done.stdout)


def write_json(name, document):
    Path(name).write_text(json.dumps(document, indent=1) + "\n")


def write_inputs():
    write_scenes(Path("pictures"), {"train": 24, "val": 6, "test": 6})
    for name, text in INPUTS.items():
        Path(name).write_text(text.lstrip())
    forms = ("we see one {}", "one {} is drawn here", "this drawing shows one {}")
    with open("sentences.jsonl", "w") as stream:
        for number, thing in enumerate(itertools.product(COLOURS, SHAPES)):
            sentences = [form.format(" ".join(thing)) for form in forms]
            split = "val" if number % 7 == 6 else "train"
            print(json.dumps({"sentences": sentences, "split": split}), file=stream)


def train_until_stopped():
    """Train on two ranks, and send SIGUSR1 a few steps after the second stage's validation."""
    words = shlex.split(f"{TWO_STAGES} --out stopped-run --ranks 2")
    training, metrics = subprocess.Popen([PROGRAM, *words]), Path("stopped-run/metrics.jsonl")
    while not metrics.exists() or metrics.read_text().count('"pictures"') < 40:
        assert training.poll() is None
        time.sleep(0.002)
    training.send_signal(signal.SIGUSR1)
    assert training.wait() == 1


def write_runs():
    train_until_stopped()
    shutil.copytree("stopped-run", "scratch/resumed")
    report = run(f"{TWO_STAGES} --out scratch/resumed")
    shutil.copytree("scratch/resumed/model", "transformer-word")
    lines = Path("scratch/resumed/metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines]
    del report["run"], report["data"]
    write_json("resumed.json", {"report": report, "losses": losses})

    for decoder, kind in (("att2in", "unigram"), ("updown", "bpe")):
        settings = f"--set model.decoder={decoder} --set tokenizer.kind={kind}"
        run(f"train --recipe one-stage.yaml --data data {FP32} {settings} --out scratch/{kind}")
        shutil.copytree(f"scratch/{kind}/model", f"{decoder}-{kind}")
    run(f"train --recipe all-tasks.yaml --data data {FP32} --out scratch/all")
    shutil.copy("scratch/all/recipe.yaml", "resolved.yaml")
    run(STUDY)

    for folder in ("scratch", "study/runs/plain.0", "study/runs/constrained.0/checkpoints"):
        shutil.rmtree(folder)
    for name in ("one-stage.yaml", "all-tasks.yaml"):
        Path(name).unlink()
    for picture in Path().glob("**/samples/*.jpg"):
        picture.unlink()


def keys_of(document):
    """The keys of an object, or of the first in a list."""
    return list(document[0] if isinstance(document, list) else document)


def run_on_a_copy(line):
    home = Path.cwd()
    os.chdir(shutil.copytree(home, home.with_name("copy")))
    try:
        return run(line)
    finally:
        os.chdir(home)
        shutil.rmtree(home.with_name("copy"))


def example_values(action):
    """Lists of words that may follow a flag: one list, or one for each choice."""
    if action.nargs == 0:
        return [[]]
    examples = {"I/N": "1/2", "N|MIN-MAX": "10-100", "KEY=VALUE": "seed=1"}
    values = action.choices or [examples.get(action.metavar, "1")]
    return [[value] * (2 if action.nargs in ("+", "*") else 1) for value in values]


def describe_command(parser):
    flags = [action for action in parser._actions if action.option_strings]
    return {
        "arguments": [
            word
            for action in parser._actions
            if not action.option_strings
            for word in example_values(action)[0]
        ],
        "required": [action.option_strings[0] for action in flags if action.required],
        "flags": [
            " ".join([name, *values])
            for action in flags
            for name in action.option_strings
            for values in example_values(action)
            if action.dest != "help"
        ],
        "repeatable": [
            action.option_strings[0]
            for action in flags
            if isinstance(action, argparse._AppendAction)
        ],
    }


def recipe_keys():
    """Each key in the manual's table, with its choices if it has any."""
    manual = Path(trainer.__file__).parent.parent / "docs/recipes.md"
    keys = {}
    for key, meaning in re.findall(r"\| `(.+?)` \|(.*)", manual.read_text().split("## Keys")[1]):
        keys[key] = re.findall(r"`(\w+)`", meaning.partition("One of")[2])
    return keys


def describe_interface():
    commands = build_parser()._subparsers._group_actions[0].choices
    return {
        "commands": {name: describe_command(parser) for name, parser in commands.items()},
        "recipe_keys": recipe_keys(),
        "recipes": shipped_recipes(),
        "studies": shipped_studies(),
        "exports": paracap.__all__,
    }


def write_expectations(folder):
    outputs = {line: run_on_a_copy(line) for line in SAME_OUTPUT}
    keys = {line: keys_of(run_on_a_copy(line)) for line in SAME_KEYS}
    write_json("outputs.json", {"whole": outputs, "keys": keys, "keys_of_slow": KEYS_OF_SLOW})
    write_json("interface.json", describe_interface())
    for path in [*folder.rglob("run.json"), folder / "outputs.json"]:
        path.write_text(path.read_text().replace(str(folder), "$FIXTURES"))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve() / "fixtures"
        folder.mkdir()
        os.chdir(folder)
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        write_inputs()
        run(f"{SHARDS} --out data")
        run("shards sentences.jsonl --text --out text")
        write_runs()
        shutil.rmtree("mlruns", ignore_errors=True)
        write_expectations(folder)
        shutil.copytree(folder, FIXTURES)


if __name__ == "__main__":
    main()
