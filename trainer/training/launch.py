"""Finding out which rank this process is, or starting the ranks."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from data_shards.errors import UserError
from trainer.training.stopping import StopSignals

log = logging.getLogger(__name__)

SECONDS_TO_FOLLOW = 10  # For the other ranks, once one has failed.


def was_launched() -> bool:
    """Whether a launcher made this process a rank. Translates srun's variables to the usual."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        return True
    if int(env.get("SLURM_STEP_NUM_TASKS", "1")) == 1:
        return False
    if not {"MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        raise UserError("Under srun, set MASTER_ADDR and MASTER_PORT, as slurm/pretrain.sh does.")
    env["RANK"], env["WORLD_SIZE"] = env["SLURM_PROCID"], env["SLURM_STEP_NUM_TASKS"]
    env["LOCAL_RANK"] = env["SLURM_LOCALID"]
    return True


def count_ranks(wanted: int | None) -> int:
    import torch

    gpus = torch.cuda.device_count()
    if wanted and gpus and wanted > gpus:
        raise UserError(f"--ranks {wanted} needs a GPU for each rank, and there are {gpus}.")
    return wanted or max(gpus, 1)


def launch_ranks(ranks: int, arguments: Sequence[str]) -> int:
    """Run the ranks on this machine, and return their status.

    DeepSpeed's launcher would drop SIGUSR1, and kill a rank that takes over 30 s to save.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": ranks,
        "LOCAL_SIZE": ranks,
    }
    command = [sys.executable, "-u", str(Path(__file__).parent.parent / "main.py"), *arguments]
    children = []
    for rank in range(ranks):
        own = {
            name: str(value) for name, value in {**shared, "RANK": rank, "LOCAL_RANK": rank}.items()
        }
        children.append(subprocess.Popen(command, env=os.environ | own))

    def pass_on(number: int, frame: FrameType | None) -> None:
        if number != signal.SIGINT or not os.isatty(0):  # A terminal has told the ranks itself.
            for child in children:
                child.send_signal(number)

    for number in StopSignals.SIGNALS:
        signal.signal(number, pass_on)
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
