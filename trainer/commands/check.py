"""Prove a GPU against the CPU's results, and measure its speed. Nothing is downloaded."""

import argparse

from paracap.data_shards.common.errors import UserError
from paracap.trainer.commands.common import Report, add_cpu_choice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cpu_choice(parser)


def run(arguments: argparse.Namespace) -> Report:
    import torch

    from paracap.trainer.distributed.rendezvous import join_process_group

    with join_process_group() as group:
        is_gpu = group.device.type == "cuda"
        if not (is_gpu or arguments.device):
            raise UserError("There is no GPU. To run the checks on the CPU, add --device cpu.")
        if group.size > 1:
            raise UserError("The checks run on one rank. For several, use `paracap doctor`.")
        from paracap.trainer.bench.checks.runner import run_checks

        name, rows = torch.cuda.get_device_name() if is_gpu else "The CPU", run_checks(group)
    failed = sum(row["status"] == "failed" for row in rows)
    lines = [f"{name}, with torch {torch.__version__}: {failed} of {len(rows)} checks failed.", ""]
    lines += ["| check | status | result |", "|---|---|---|"]
    lines += [f"| {' | '.join(row.values())} |" for row in rows]
    return Report(rows, "\n".join(lines), bool(failed))
