"""Finding out which rank this process is, or starting the ranks."""

import base64
import json
import os
import socket
import sys
from collections.abc import Sequence
from typing import NoReturn

from data_shards.errors import UserError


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


def launch_ranks(ranks: int, arguments: Sequence[str]) -> NoReturn:
    """Become DeepSpeed's launcher for one machine. Unlike `deepspeed`, it passes signals on."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    slots = visible[:ranks] if len(visible) >= ranks else list(range(ranks))
    world = base64.urlsafe_b64encode(json.dumps({"localhost": slots}).encode()).decode()
    launcher = ["-m", "deepspeed.launcher.launch", f"--world_info={world}", "--log_level=critical"]
    rendezvous = ["--master_addr=127.0.0.1", f"--master_port={port}"]
    script = os.path.join(os.path.dirname(os.path.dirname(__file__)), "main.py")
    os.execv(sys.executable, [sys.executable, "-P", *launcher, *rendezvous, script, *arguments])
