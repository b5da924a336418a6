"""Check this machine, or under srun an allocation, and say how to fix what fails."""

import argparse
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.storage import parse_place
from paracap.trainer.commands.common import Report, add_deepspeed_config, count
from paracap.trainer.distributed.launch import count_ranks, launch_ranks, was_launched
from paracap.trainer.distributed.signals import StopRequest
from paracap.trainer.doctor.findings import Finding, first_line

HOSTS_NAMED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=parse_place, help="the shards that the training will read")
    add(
        "--out",
        metavar="RUN",
        type=Path,
        default=Path("runs"),
        help="the folder that the training will write to",
    )
    add_deepspeed_config(parser)
    add(
        "--ranks",
        type=count,
        help="how many processes to start here (default: one for each GPU, or one)",
    )
    add(
        "--min-bandwidth",
        metavar="GB/S",
        type=float,
        help="fail if an all-reduce is slower than this",
    )
    add(
        "--wait",
        metavar="S",
        type=count,
        default=120,
        help="seconds to wait for the other ranks (default: 120)",
    )


def run(arguments: argparse.Namespace) -> Report | None:
    try:
        from paracap.trainer.doctor.examination import DoctorOptions, examine
    except (ImportError, OSError) as error:
        raise UserError(
            f"The libraries do not load ({first_line(error)}). "
            "Install Paracap into a new environment on this kind of node."
        ) from None
    if not was_launched() and (ranks := count_ranks(arguments.ranks)) > 1:
        sys.exit(launch_ranks(ranks, arguments.whole_command, StopRequest()))

    options = DoctorOptions(
        arguments.data,
        arguments.out,
        arguments.deepspeed_config,
        arguments.min_bandwidth,
        arguments.wait,
    )
    if (findings := examine(options)) is None:
        return None
    hosts = list(dict.fromkeys(host for finding in findings for host in finding.hosts))
    failed = list(dict.fromkeys(f.check for f in findings if f.status == "failed"))
    lines = [f"On {_names(hosts)}:", *(_line(finding, len(hosts)) for finding in findings)]
    lines.append(f"Failed: {', '.join(failed)}." if failed else "Nothing failed.")
    return Report([asdict(finding) for finding in findings], "\n".join(lines), bool(failed))


def _names(hosts: list[str]) -> str:
    more = len(hosts) - HOSTS_NAMED
    return ", ".join(hosts[:HOSTS_NAMED]) + (f" and {more} more" if more > 0 else "")


def _line(finding: Finding, all_hosts: int) -> str:
    start = f"{finding.status:<9}{finding.check:<12}"
    where = f"On {_names(finding.hosts)}: " if len(finding.hosts) < all_hosts else ""
    return textwrap.fill(
        where + finding.text,
        100,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )
