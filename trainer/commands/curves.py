"""Plot the partial-order loss and validation CIDEr-D of runs against the epoch."""

import argparse
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.trainer.artifacts.locations import read_run
from paracap.trainer.commands.common import Report
from paracap.trainer.evaluation.output_files import check_picture_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN", type=Path, nargs="+", help="runs that trained with the constraint"
    )
    parser.add_argument(
        "--out", metavar="PICTURE", type=Path, required=True, help="the .png, .jpg or .pdf to write"
    )


def run(arguments: argparse.Namespace) -> Report:
    check_picture_path(arguments.out, "--out")
    from paracap.trainer.studies.plots import constraint_curves, plot_curves
    from paracap.trainer.training.records.run_folder import RunFolder

    for path in arguments.runs:
        read_run(path)
    curves = {
        str(path): constraint_curves(RunFolder(path).metric_lines()) for path in arguments.runs
    }
    for name, found in curves.items():
        if not found:
            raise UserError(f"{name} has logged no step with the constraint. Name a run that has.")
    plot_curves(curves, arguments.out)
    return Report(curves, f"The curves are in {arguments.out}.")
