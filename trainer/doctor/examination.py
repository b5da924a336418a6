"""All the checks, on every node."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from data_shards.devices import choose_device
from data_shards.storage import Place
from trainer.doctor import hardware, network, places, software
from trainer.doctor.findings import Finding, attempt, merge
from trainer.training.launch import was_launched
from trainer.training.world import World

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
        world, collective = None, Finding("skipped", "there is one rank")
        if was_launched():
            world, met = network.meet(held, plans.seconds_to_meet, plans.least_bandwidth)
            collective = collective if world and world.size == 1 else met
        findings = _run_checks(plans, world, collective, held)
    return None if world and not world.is_main else findings


def _run_checks(
    plans: Plans, world: World | None, collective: Finding, held: ExitStack
) -> list[Finding]:
    def gather(work: Callable[[], T]) -> list[T]:
        return world.gather(work) if world else [work()]

    rank, device = (world.rank, world.device) if world else (0, choose_device(None))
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
