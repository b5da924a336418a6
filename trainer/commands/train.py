"""Train a recipe with DeepSpeed. The same command again resumes."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.storage import parse_place
from paracap.trainer.artifacts.locations import CONFIG, FINAL_MODEL, read_config
from paracap.trainer.commands.common import (
    Report,
    add_cpu_choice,
    add_deepspeed_config,
    add_set,
    count,
    scores_text,
)
from paracap.trainer.commands.extractor_flags import add_reuse
from paracap.trainer.commands.reading_flags import add_reading_flags, reading_options
from paracap.trainer.distributed.launch import count_ranks, launch_ranks, was_launched
from paracap.trainer.distributed.signals import WARNING, StopRequest, telling_status

SAMPLES_PRINTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--recipe",
        metavar="NAME|FILE",
        help="a shipped recipe or a YAML file (default: pretrained, adapt or finetune with --from, "
        "flickr8k with --data, else scenes)",
    )
    add(
        "--data",
        type=parse_place,
        action="append",
        default=[],
        help="a folder or URL of shards, or a caption file or folder; may be repeated "
        "(default: generated scenes)",
    )
    add(
        "--data-weights",
        metavar="WEIGHT",
        type=float,
        nargs="+",
        default=[],
        help="each --data's share of the training samples, such as 3 1 (default: by their sizes)",
    )
    add(
        "--images",
        metavar="DIR",
        type=Path,
        help="the pictures of a caption file; for text-only, some without captions",
    )
    add_reuse(parser)
    add(
        "--text",
        metavar="FILE|DATA",
        type=parse_place,
        action="append",
        default=[],
        help="sentences for the text tasks: one a line, sets of paraphrases, a caption file, or "
        "their shards; may be repeated",
    )
    add(
        "--from",
        dest="start",
        metavar="MODEL",
        type=Path,
        help="start from a trained model, or from a pretrained vision-language model",
    )
    add("--out", metavar="RUN", type=Path, help="the run's folder (default: runs/RECIPE)")
    add("--name", help="the run's name in mlflow (default: its folder)")
    add(
        "--tag",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="a tag for the run in mlflow; may be repeated",
    )
    add_set(parser)
    add_deepspeed_config(parser)
    add_cpu_choice(parser)
    add(
        "--deepspeed",
        metavar="NAME|FILE",
        nargs="?",
        help="accepted as is customary; with a value, the same as --deepspeed_config",
    )
    add(
        "--ranks",
        type=count,
        help="how many processes to start here (default: one for each GPU, or one)",
    )
    add("--dry-run", action="store_true", help="only print the stages, steps and memory")
    add(
        "--gpu",
        metavar="NAME|SIZE",
        help="with --dry-run, plan for --ranks GPUs of this kind, such as H100 or 24GB",
    )
    add_reading_flags(parser)
    add("--local_rank", type=int, help=argparse.SUPPRESS)  # DeepSpeed's launcher passes it.


def run(arguments: argparse.Namespace) -> Report | None:
    stop = StopRequest()
    # A scheduler's warning must not kill a training that is still starting, or already ending.
    with stop.catching([WARNING]):
        return _run(arguments, stop)


def _run(arguments: argparse.Namespace, stop: StopRequest) -> Report | None:
    from paracap.trainer.recipes import load_recipe
    from paracap.trainer.training.planning.default_recipe import default_recipe
    from paracap.trainer.training.records.labels import Labels
    from paracap.trainer.training.records.run_folder import RunFolder

    configs = {arguments.deepspeed, arguments.deepspeed_config} - {None}
    if len(configs) > 1:
        raise UserError("--deepspeed and --deepspeed_config name two configs. Give one.")
    arguments.deepspeed_config = next(iter(configs), None)
    labels = Labels.parse(arguments.name, arguments.tag)

    def named_recipe() -> tuple[Path, Any]:
        name = arguments.recipe or default_recipe(_inputs(arguments))
        out = arguments.out or Path("runs", Path(name).stem)
        return out, load_recipe(name, arguments.set, RunFolder(out).first_version())

    if arguments.dry_run:
        return _dry_run(arguments, named_recipe()[1])
    if arguments.gpu:
        raise UserError("--gpu only plans a job. Add --dry-run, or leave it out.")
    if not was_launched():
        named_recipe()  # A misspelt key should not cost a launch.
        if (ranks := count_ranks(arguments.ranks)) > 1:
            sys.exit(launch_ranks(ranks, arguments.whole_command, stop))
    elif arguments.ranks not in (None, int(os.environ["WORLD_SIZE"])):
        raise UserError("The launcher sets the number of ranks here. Leave --ranks out.")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # Or a lost rank prints C++ stacks.

    from paracap.trainer.distributed.rendezvous import join_process_group

    with telling_status(), join_process_group() as group:
        out, recipe = group.on_main(named_recipe)
        from paracap.trainer.training.train import train

        config = arguments.deepspeed_config
        report = train(recipe, _inputs(arguments), out, config, group, stop, labels=labels)
    return (
        Report(report, _summary(report, not arguments.data and recipe.trains_on_data))
        if group.is_main
        else None
    )


def _inputs(arguments: argparse.Namespace) -> Any:
    from paracap.trainer.training.data.inputs import Inputs

    first, *more = arguments.data or [None]
    pictures = arguments.images, arguments.reuse
    return Inputs(
        first,
        arguments.text,
        arguments.start,
        *pictures,
        more,
        arguments.data_weights,
        reading_options(arguments),
    )


def _dry_run(arguments: argparse.Namespace, recipe: Any) -> Report | None:
    from paracap.trainer.training.planning.dry_run import dry_run

    if was_launched() and os.environ["RANK"] != "0":
        return None
    ranks = arguments.ranks or int(os.environ.get("WORLD_SIZE", 0)) or count_ranks(None)
    report = dry_run(recipe, _inputs(arguments), arguments.deepspeed_config, ranks, arguments.gpu)
    lines = [f"{ranks} rank(s), ZeRO {report['zero']}, {report['precision']}"]
    for stage in report["stages"]:
        mix = " + ".join(f"{task} (batch {size})" for task, size in stage["batches"].items())
        sizes = {part: _spelt(size) for part, size in stage["bytes_per_rank"].items()}
        total = sizes.pop("total")
        lines += [
            f"\nStage {stage['name']}: {mix}",
            f"  {stage['steps']:,} steps, {stage['steps_per_epoch']:,} an epoch, "
            f"each of {stage['passes']} pass(es)",
            f"  {stage['parameters']:,} parameters",
            f"  about {total} a rank, beside the libraries:",
            *(
                f"    {part:<12}{size:>14}{', on the host' * (part in stage['offloaded'])}"
                for part, size in sizes.items()
            ),
        ]
    lines.append(f"\nA rank has room for {_spelt(report['room_per_rank'])}.")
    if not report["fits"]:
        lines.append(f"The job does not fit with {report['config']}.")
    lightest = report["lightest_config"]
    lines.append(f"The lightest config that fits is {lightest}." if lightest else "None fits.")
    return Report(report, "\n".join(lines))


def _spelt(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def _summary(report: dict[str, Any], on_scenes: bool) -> str:
    run = shlex.quote(report["run"])
    model = Path(report["run"], FINAL_MODEL)
    config = read_config(model)
    lines, next_steps = [""], []
    if samples := report["samples"][:SAMPLES_PRINTED]:
        lines.append(f"Captions of unseen pictures ({report['split']} split):")
        for sample in samples:
            lines += [f"  {sample['file']}", f"    model:     {sample['caption']}"]
            lines += [f"    reference: {text}" for text in sample["references"][:1]]
        lines.append("")
        each = report.get("data_sets", {})
        for scored in each.values() or [report]:
            source = f" of {scored['data']}" if each else ""
            images = f"{scored['images']:,} {report['split']} images{source}"
            lines.append(f"Scores on {images} ({report['decoding']}):")
            lines += [scores_text(scored["scores"]), ""]
        if progress := report.get("validation"):
            before, after = progress["before"], progress["after"]
            shown = [name for name in ("loss", "CIDEr") if name in before.keys() & after.keys()]
            changes = (f"{name} {before[name]:.3f} to {after[name]:.3f}" for name in shown)
            lines += [f"Validation before and after training: {', '.join(changes)}.", ""]
        scene = Path(report["data"]).parent / "pictures" / samples[0]["file"]
        photo = shlex.quote(str(scene)) if on_scenes else "PHOTO"
        if config["extractor"]["kind"] != "given":
            next_steps.append(f"paracap caption {run} {photo}")
        flags = [f" --data {shlex.quote(one['data'])}" for one in each.values()]
        next_steps += [f"paracap evaluate {run}{flag}" for flag in flags or [""]]
    elif "caption" in config["abilities"]:
        next_steps.append(f"paracap caption {run} PHOTO")
    elif any("paraphrase" in read_config(path.parent)["abilities"] for path in model.rglob(CONFIG)):
        next_steps.append(f'paracap paraphrase {run} "SENTENCE"')
    next_steps.append("mlflow ui")
    if on_scenes:
        next_steps.append("paracap shards CAPTIONS --images DIR --out DATA   # your own photos")
    # `make train` runs in an environment that the user's shell has not activated.
    if sys.prefix != sys.base_prefix and os.environ.get("VIRTUAL_ENV") != sys.prefix:
        next_steps.insert(0, f"source {shlex.quote(os.path.relpath(sys.prefix))}/bin/activate")
    lines += [f"The model is in {report['run']}/model. Next:", *(f"  {c}" for c in next_steps)]
    return "\n".join(lines)
