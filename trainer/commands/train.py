"""Train a recipe with DeepSpeed. The same command again resumes."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from data_shards.errors import UserError
from data_shards.storage import parse_place
from trainer.commands.common import Report, count, scores_text
from trainer.training.launch import count_ranks, launch_ranks, was_launched

SAMPLES_PRINTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--recipe",
        metavar="NAME|FILE",
        help="a shipped recipe or a YAML file (default: flickr8k with --data, else scenes)",
    )
    add("--data", type=parse_place, help="a folder or URL of shards (default: generated scenes)")
    add("--out", metavar="RUN", type=Path, help="the run's folder (default: runs/RECIPE)")
    add(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a key of the recipe, such as stages.caption.epochs=3",
    )
    add(
        "--deepspeed_config",
        "--deepspeed-config",
        metavar="NAME|FILE",
        default="zero2",
        help="zero1, zero2, zero3, zero3_offload or a JSON file (default: %(default)s)",
    )
    add("--ranks", type=count, help="processes on this machine (default: one a GPU, or one)")
    add("--local_rank", type=int, help=argparse.SUPPRESS)  # DeepSpeed's launcher passes it.


def run(arguments: argparse.Namespace) -> Report | None:
    from trainer.recipes import load_recipe

    name = arguments.recipe or ("flickr8k" if arguments.data else "scenes")
    out = arguments.out or Path("runs", Path(name).stem)
    if not was_launched():
        load_recipe(name, arguments.set)  # A misspelt key should not cost a launch.
        if (ranks := count_ranks(arguments.ranks)) > 1:
            sys.exit(launch_ranks(ranks, arguments.words[1:]))
    elif arguments.ranks not in (None, int(os.environ["WORLD_SIZE"])):
        raise UserError("The launcher sets the number of ranks here. Leave --ranks out.")

    from trainer.training.world import join_world

    with join_world() as world:
        recipe = world.on_main(lambda: load_recipe(name, arguments.set))
        from trainer.training.train import train

        report = train(recipe, arguments.data, out, arguments.deepspeed_config, world)
    return Report(report, _closing_words(report, not arguments.data)) if world.is_main else None


def _closing_words(report: dict[str, Any], on_scenes: bool) -> str:
    run, data = shlex.quote(report["run"]), shlex.quote(report["data"])
    lines, following = [""], []
    if samples := report["samples"][:SAMPLES_PRINTED]:
        lines.append(f"Captions of unseen pictures ({report['split']} split):")
        for sample in samples:
            lines += [f"  {sample['file']}", f"    model:     {sample['caption']}"]
            lines += [f"    reference: {text}" for text in sample["references"][:1]]
        lines += ["", f"Scores on {report['images']:,} {report['split']} images:"]
        lines += [scores_text(report["scores"]), ""]
        scene = Path(report["data"]).parent / "pictures" / samples[0]["file"]
        photo = shlex.quote(str(scene)) if on_scenes else "PHOTO"
        following += [f"paracap caption {run} {photo}", f"paracap evaluate {run} --data {data}"]
    else:
        following.append(f'paracap paraphrase {run} "SENTENCE"')
    following.append("mlflow ui")
    if on_scenes:
        following.append("paracap shards CAPTIONS --images DIR --out DATA   # your own photos")
    # `make train` runs in an environment that the user's shell has not activated.
    if sys.prefix != sys.base_prefix and os.environ.get("VIRTUAL_ENV") != sys.prefix:
        following.insert(0, f"source {shlex.quote(os.path.relpath(sys.prefix))}/bin/activate")
    lines += [f"The model is in {report['run']}/model. Next:", *(f"  {c}" for c in following)]
    return "\n".join(lines)
