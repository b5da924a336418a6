"""Measure training, decoding, scoring and loading beside plain baselines."""

import argparse
from typing import Any

from paracap.data_shards.common.errors import UserError, suggest
from paracap.trainer.commands.common import Report, add_cpu_choice, count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rows",
        metavar="ROW",
        nargs="*",
        help="the benchmarks to run, such as beam-20 (default: all but the long rows "
        "pretrained-* and caption-out-growth)",
    )
    add_cpu_choice(parser)
    parser.add_argument(
        "--repeats",
        type=count,
        default=5,
        help="how often to time each side (default: %(default)s)",
    )


def _format_figure(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_format_figure(inner)}" for key, inner in value.items())
    return f"{value:,.3f}" if isinstance(value, float) else str(value)


def _format_times(row: dict[str, Any]) -> str:
    if "repeats" not in row:
        return ""
    return (
        f"{row['seconds']:>9.3f}{row['baseline_seconds']:>10.3f}{row['ratio']:>7.2f}  "
        f"{row['lowest_ratio']:.2f} to {row['highest_ratio']:.2f}"
    )


def run(arguments: argparse.Namespace) -> Report:
    from paracap.trainer.bench.runner import CASES, run_cases
    from paracap.trainer.distributed.rendezvous import join_process_group

    for name in arguments.rows:
        if name not in CASES:
            raise UserError(f"There is no row '{name}'. {suggest(name, CASES)}")
    usual = [name for name in CASES if not name.startswith(("pretrained-", "caption-out"))]
    with join_process_group() as group:
        cases = {name: CASES[name] for name in arguments.rows or usual}
        rows = run_cases(cases, arguments.repeats, group)
    lines = [f"{'':<20}{'seconds':>9}{'baseline':>10}{'ratio':>7}  range of the ratio"]
    for row in rows:
        lines.append(f"{row['name']:<20}{_format_times(row)}".rstrip())
        own = list(row)[list(row).index("threads") + 1 :]  # A row's own figures come last.
        lines += [f"  {key}: {_format_figure(row[key])}" for key in own]
    return Report(rows, "\n".join(lines))
