"""Kill a training again and again, and check that it ends with an unbroken run's weights."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from paracap.data_shards.common.errors import UserError
from paracap.trainer.commands.common import Report, add_deepspeed_config, count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--kills", type=count, default=30, help="how often to kill a rank (default: %(default)s)")
    add(
        "--seed",
        type=int,
        default=0,
        help="the random seed for the kills' timing (default: %(default)s)",
    )
    add(
        "--out",
        metavar="DIR",
        type=Path,
        help="keep the runs in this folder, to test its file system",
    )
    add("--pretrained", action="store_true", help="drill a tiny vision-language model with LoRA")
    add_deepspeed_config(parser)


def run(arguments: argparse.Namespace) -> Report:
    out = arguments.out
    if out and out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is not an empty folder. Give --out a new one.")
    from paracap.trainer.bench.drill import RANKS, Drill
    from paracap.trainer.engine.config import default_config, find_config

    config = str(find_config(arguments.deepspeed_config or default_config(RANKS)).resolve())
    with TemporaryDirectory() as scratch:
        drill = Drill(out or Path(scratch), config, arguments.pretrained)
        found = drill.run(arguments.kills, arguments.seed)
    saving = sum(kill["within_save"] for kill in found["kills"])
    lines = [f"{len(found['kills'])} kills on {found['device']}, {saving} of them within a save."]
    for name in ("weights", "metrics"):
        verdict = "are bit for bit" if found[f"same_{name}"] else "DIFFER from"
        lines.append(f"The {name} {verdict} those of the unbroken run.")
    return Report(found, "\n".join(lines), not (found["same_weights"] and found["same_metrics"]))
