"""Finding out which rank this process is, or starting the ranks."""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from paracap.data_shards.common.errors import UserError
from paracap.trainer.distributed.signals import OUR_LAUNCHER, SIGNALS, WARNING, StopRequest

log = logging.getLogger(__name__)

SECONDS_TO_FOLLOW = 15  # For the other ranks, once one has failed.
TRAINING = (str(Path(__file__).parent.parent / "main.py"),)


def was_launched() -> bool:
    """Whether a launcher made this process a rank. Translates srun's variables to the usual."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        return True
    if int(env.get("SLURM_STEP_NUM_TASKS", "1")) == 1:
        return False
    if "MASTER_ADDR" not in env:
        env["MASTER_ADDR"] = _first_node_of_step()
    if "MASTER_PORT" not in env:  # Below those that the kernel hands out.
        step = 101 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"])
        env["MASTER_PORT"] = str(20000 + step % 10000)
    env["RANK"], env["WORLD_SIZE"] = env["SLURM_PROCID"], env["SLURM_STEP_NUM_TASKS"]
    env["LOCAL_RANK"] = env["SLURM_LOCALID"]
    return True


def _first_node_of_step() -> str:
    if os.environ.get("SLURM_STEP_NUM_NODES") == "1":
        return "127.0.0.1"
    # A list such as "gpu[07-09,12],big1", whose first name has each range's first number.
    nodes = re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ.get("SLURM_STEP_NODELIST", ""))
    if not nodes:
        raise UserError("Under srun, set MASTER_ADDR and MASTER_PORT, as slurm/pretrain.sh does.")
    return nodes.split(",")[0]


def count_ranks(wanted: int | None) -> int:
    import torch

    gpus = torch.cuda.device_count()
    if wanted and gpus and wanted > gpus:
        raise UserError(f"--ranks {wanted} needs a GPU for each rank, and there are {gpus}.")
    return wanted or max(gpus, 1)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def rank_variables(rank: int, ranks: int, port: int) -> dict[str, str]:
    """For a training on this machine alone."""
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_SIZE": ranks}
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return meeting | {name: str(number) for name, number in numbers.items()}


def launch_ranks(
    ranks: int, arguments: Sequence[str], stop: StopRequest, entry: Sequence[str] = TRAINING
) -> int:
    """Run the ranks on this machine, and return their status.

    DeepSpeed's launcher would drop SIGUSR1, and kill a rank that takes over 30 s to save.
    """
    port = free_port()
    command = [sys.executable, "-u", *entry, *arguments]
    children = []
    signal.pthread_sigmask(signal.SIG_BLOCK, [WARNING])  # It would kill a rank that is starting.
    for rank in range(ranks):
        own = rank_variables(rank, ranks, port) | {OUR_LAUNCHER: str(os.getpid())}
        children.append(subprocess.Popen(command, env=os.environ | own))

    def pass_on(number: int, frame: FrameType | None) -> None:
        if number != signal.SIGINT or not os.isatty(0):  # A terminal has told the ranks itself.
            for child in children:
                child.send_signal(number)

    for number in SIGNALS:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [WARNING])
    if stop.signalled:
        pass_on(WARNING, None)
    while None in (statuses := [child.poll() for child in children]) and not any(statuses):
        time.sleep(0.1)
    deadline = time.monotonic() + SECONDS_TO_FOLLOW
    for rank, child in enumerate(children):
        if (statuses[rank] or 0) < 0:
            log.warning(f"Rank {rank} was ended by signal {-child.returncode}.")
        try:
            child.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            child.kill()
    return int(any(statuses))
