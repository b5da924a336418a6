"""Reaching the other ranks, and timing the collective that a training step waits for."""

import os
import queue
import statistics
import threading
import time
from contextlib import ExitStack

import torch
import torch.distributed as dist

from paracap.data_shards.common.errors import UserError
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.distributed.rendezvous import join_process_group
from paracap.trainer.doctor.findings import Finding, first_line

VALUES = 4_000_000  # A bucket of the shipped ZeRO configs.
REPEATS = 5
_INTERFACES = "Name the fast network's interface in NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME"


def join_and_measure(
    stack: ExitStack, seconds: float, min_bandwidth: float | None
) -> tuple[ProcessGroup | None, Finding]:
    """Join the other ranks and time an all-reduce.

    It runs in a thread, since a rank that is cut off waits in torch for half an hour.
    """
    outcomes: queue.Queue[tuple[ProcessGroup | None, Finding]] = queue.Queue()

    def failure(cause: str) -> Finding:
        place = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
        return Finding(
            "failed",
            f"Rank {os.environ['RANK']} cannot work with the others at {place} ({cause}). "
            f"Check that all ranks start, and that no firewall separates the nodes. {_INTERFACES}.",
        )

    def work() -> None:
        try:
            group = stack.enter_context(join_process_group(checks_devices=False))
            outcomes.put((group, _check_collective(group, min_bandwidth)))
        except UserError as error:
            outcomes.put((None, Finding("failed", str(error))))
        except (RuntimeError, ValueError, OSError) as error:
            outcomes.put((None, failure(first_line(error))))

    threading.Thread(target=work, daemon=True).start()
    try:
        group, finding = outcomes.get(timeout=seconds)
    except queue.Empty:
        group, finding = None, failure(f"no answer in {seconds:g} s; see --wait")
    if group is None:
        stack.pop_all()  # Leaving in good order would wait for the others too.
    elif group.device.type == "cuda":
        torch.cuda.set_device(group.device)  # Each thread has its own.
    return group, finding


def _check_collective(group: ProcessGroup, min_bandwidth: float | None) -> Finding:
    times, right = [], True
    for _ in range(1 + REPEATS):
        values = torch.full((VALUES,), group.rank + 1.0, device=group.device)
        group.sum(torch.zeros(1))  # All start together.
        start = time.perf_counter()
        dist.all_reduce(values)
        values[0].item()  # Waits for a GPU.
        times.append(time.perf_counter() - start)
        right &= bool((values == group.size * (group.size + 1) / 2).all())
    outcomes = group.gather(lambda: (statistics.median(times[1:]), right))
    return judge_collective(
        group.size,
        max(t for t, _ in outcomes),
        all(r for _, r in outcomes),
        group.device,
        min_bandwidth,
    )


def judge_collective(
    ranks: int, seconds: float, right: bool, device: torch.device, min_bandwidth: float | None
) -> Finding:
    if not right:
        return Finding(
            "failed",
            "An all-reduce gave wrong sums. Try NCCL_P2P_DISABLE=1, and report it to the "
            "cluster's administrators.",
        )
    # What passes each rank's link in a ring: the "bus bandwidth" of NCCL's own tests.
    speed = 4 * VALUES * 2 * (ranks - 1) / ranks / seconds / 1e9
    text = f"{speed:.3g} GB/s in an all-reduce of {4 * VALUES // 10**6} MB among {ranks} ranks"
    usual = 1.0 if device.type == "cuda" else 0.05  # 10 Gbit/s, and half of 1 Gbit/s.
    if speed >= (min_bandwidth or usual):
        return Finding("ok", text)
    fix = f"{_INTERFACES}, use fewer nodes, or a larger batch."
    return Finding(
        "failed" if min_bandwidth else "warning", f"{text}, under {min_bandwidth or usual:g}. {fix}"
    )
