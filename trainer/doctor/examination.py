"""Running all the checks on every node, and gathering their findings."""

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
from paracap.trainer.engine.config import default_config

T = TypeVar("T")

_MUST_AGREE = {
    "versions": "Give all nodes one environment, in slurm/site.sh.",
    "data": "Copy the same shards to all nodes, or put them on a shared file system.",
}


@dataclass(frozen=True)
class DoctorOptions:
    """The flags that the training will be given, and the limits for the network's check."""

    data: Place | None
    out: Path
    config: str | None
    min_bandwidth: float | None
    wait_seconds: float


def examine(options: DoctorOptions) -> list[Finding] | None:
    """Return all ranks' findings on rank 0. A rank that cannot reach the others returns its own."""
    with ExitStack() as stack:
        group, collective = None, Finding("skipped", "there is one rank")
        if was_launched():
            group, measured = network.join_and_measure(
                stack, options.wait_seconds, options.min_bandwidth
            )
            collective = collective if group and group.size == 1 else measured
        findings = _run_checks(options, group, collective, stack)
    return None if group and not group.is_main else findings


def _run_checks(
    options: DoctorOptions, group: ProcessGroup | None, collective: Finding, stack: ExitStack
) -> list[Finding]:
    def gather(work: Callable[[], T]) -> list[T]:
        return group.gather(work) if group else [work()]

    rank, device = (group.rank, group.device) if group else (0, choose_device(None))
    hosts, gpus = gather(socket.gethostname), gather(lambda: hardware.identify(device))
    marker = gather(
        lambda: stack.enter_context(places.marker_file(options.out)) if rank == 0 else None
    )[0]
    config = options.config or default_config(len(hosts))
    checks: dict[str, Callable[[], Finding]] = {
        "versions": software.check_versions,
        "compiler": lambda: software.check_compiler(torch.version.cuda if gpus[rank] else None),
        "devices": lambda: hardware.check_device(device, gpus),
        "precision": lambda: hardware.check_precision(device, config),
        "collective": lambda: collective,
        "data": lambda: places.check_data(options.data),
        "disk": lambda: places.check_disk(options.out, marker),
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
