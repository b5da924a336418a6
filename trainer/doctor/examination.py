"""All the checks, on every node."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from paracap.data_shards.common.devices import choose_device
from paracap.data_shards.load.storage import Place
from paracap.trainer.distributed.launch import was_launched
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.doctor import hardware, network, places, software
from paracap.trainer.doctor.findings import Finding, attempt, merge

T = TypeVar("T")

_MUST_AGREE = {
    "versions": "Give all nodes one environment, in slurm/site.sh.",
    "data": "Copy the same shards to all nodes, or put them on a shared file system.",
}


@dataclass(frozen=True)
class Plans:
    """What the training will be given, and what is asked of the network."""

    data: Place | None
    out: Path
    config: str
    least_bandwidth: float | None
    seconds_to_meet: float


def examine(plans: Plans) -> list[Finding] | None:
    """Rank 0 gets the findings of all. A rank that could not meet the others gets its own."""
    with ExitStack() as held:
        group, collective = None, Finding("skipped", "there is one rank")
        if was_launched():
            group, met = network.meet(held, plans.seconds_to_meet, plans.least_bandwidth)
            collective = collective if group and group.size == 1 else met
        findings = _run_checks(plans, group, collective, held)
    return None if group and not group.is_main else findings


def _run_checks(
    plans: Plans, group: ProcessGroup | None, collective: Finding, held: ExitStack
) -> list[Finding]:
    def gather(work: Callable[[], T]) -> list[T]:
        return group.gather(work) if group else [work()]

    rank, device = (group.rank, group.device) if group else (0, choose_device(None))
    hosts, gpus = gather(socket.gethostname), gather(lambda: hardware.identify(device))
    mark = gather(lambda: held.enter_context(places.marking(plans.out)) if rank == 0 else None)[0]
    checks: dict[str, Callable[[], Finding]] = {
        "versions": software.check_versions,
        "compiler": lambda: software.check_compiler(torch.version.cuda if gpus[rank] else None),
        "devices": lambda: hardware.check_device(device, gpus),
        "precision": lambda: hardware.check_precision(device, plans.config),
        "collective": lambda: collective,
        "data": lambda: places.check_data(plans.data),
        "disk": lambda: places.check_disk(plans.out, mark),
        "java": software.check_java,
    }
    if hosts.index(hosts[rank]) != rank:  # One rank looks at what its whole node shares.
        checks = {name: checks[name] for name in ("devices", "precision")}
    by_rank = gather(lambda: {name: attempt(check) for name, check in checks.items()})
    findings = []
    for name in by_rank[0]:
        found = merge(
            name, ((h, f[name]) for h, f in zip(hosts, by_rank, strict=True) if name in f)
        )
        findings += found
        if name in _MUST_AGREE and sum(finding.status == "ok" for finding in found) > 1:
            differ = f"The nodes differ. {_MUST_AGREE[name]}"
            findings.append(Finding("failed", differ, name, list(dict.fromkeys(hosts))))
    return findings
