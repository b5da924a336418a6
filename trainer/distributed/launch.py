"""Finding out which rank this process is, or starting the ranks."""

import logging
import multiprocessing
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any

from paracap.data_shards.common.environment import temporary_environment
from paracap.data_shards.common.errors import UserError
from paracap.trainer.distributed.signals import OUR_LAUNCHER, SIGNALS, WARNING, StopRequest

log = logging.getLogger(__name__)

TERMINAL = "/dev/tty"
GRACE_SECONDS = 15  # For the other ranks, once one has failed.
LESS_MEMORY = (
    "Add --dry-run to see what takes the space. Then run the command again, and it resumes, with "
    "--set running.activation_checkpointing=true, with more gradient_accumulation_steps in the "
    "DeepSpeed config, or on several ranks with --deepspeed_config zero3."
)


def was_launched() -> bool:
    """Say whether a launcher made this process a rank, and translate srun's variables if so."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        return True
    if int(env.get("SLURM_STEP_NUM_TASKS", "1")) == 1 or _is_in_srun_shell():
        return False
    if "MASTER_ADDR" not in env:
        env["MASTER_ADDR"] = _first_node_of_step()
    if "MASTER_PORT" not in env:  # Below those that the kernel hands out.
        step = 101 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"])
        env["MASTER_PORT"] = str(20000 + step % 10000)
    env["RANK"], env["WORLD_SIZE"] = env["SLURM_PROCID"], env["SLURM_STEP_NUM_TASKS"]
    env["LOCAL_RANK"] = env["SLURM_LOCALID"]
    return True


def _is_in_srun_shell() -> bool:
    """Only the first task of `srun --pty` runs a user's commands.

    The tasks of a further srun inherit its variable, but not its terminal.
    """
    with suppress(OSError):
        os.close(os.open(TERMINAL, os.O_RDONLY))
        return "SLURM_PTY_PORT" in os.environ
    return False


def _first_node_of_step() -> str:
    if os.environ.get("SLURM_STEP_NUM_NODES") == "1":
        return "127.0.0.1"
    # A list such as "gpu[07-09,12],big1", whose first name has each range's first number.
    nodes = re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ.get("SLURM_STEP_NODELIST", ""))
    if not nodes:
        raise UserError("Under srun, set MASTER_ADDR and MASTER_PORT, as slurm/pretrain.sh does.")
    return nodes.split(",")[0]


def count_ranks(wanted: int | None) -> int:
    """Return the number of ranks to start here: by default one for each GPU, or else one."""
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
    """Return a rank's environment variables, for a training on this machine alone."""
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_SIZE": ranks}
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return rendezvous | {name: str(number) for name, number in numbers.items()}


@contextmanager
def local_ranks(
    ranks: int, work: Callable[[], int | None], variables: Mapping[str, str], method: str = "spawn"
) -> Iterator[list[BaseProcess]]:
    """Start ranks on this machine that each call `work`. Leaving the block kills those that run.

    `variables` are added to their environment, and `method` is multiprocessing's start method.
    """
    context: Any = multiprocessing.get_context(method)
    port = free_port()
    processes: list[BaseProcess] = []
    try:
        # Libraries read some variables as they are imported, before a rank's own code runs.
        # The safe path keeps a user's random.py in the working folder from being imported.
        with temporary_environment({**variables, "PYTHONSAFEPATH": "1"}):
            for rank in range(ranks):
                own = {**variables, **rank_variables(rank, ranks, port)}
                process = context.Process(target=_run_rank, args=(own, work))
                process.start()
                processes.append(process)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.join()


def _run_rank(variables: Mapping[str, str], work: Callable[[], int | None]) -> None:
    os.environ.update(variables)
    sys.exit(work())


def launch_ranks(ranks: int, work: Callable[[], int], stop: StopRequest) -> int:
    """Run `work` on each rank to its end, pass signals on to them, and return their status.

    DeepSpeed's launcher would drop SIGUSR1, and kill a rank that takes over 30 s to save.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [WARNING])  # It would kill a rank that is starting.
    variables = {OUR_LAUNCHER: str(os.getpid()), "PYTHONUNBUFFERED": "1"}
    with local_ranks(ranks, work, variables) as processes:

        def pass_on(number: int, frame: FrameType | None) -> None:
            if number != signal.SIGINT or not os.isatty(0):  # A terminal has told the ranks itself.
                for process in processes:
                    if process.pid and process.is_alive():
                        with suppress(ProcessLookupError):  # It has ended this very moment.
                            os.kill(process.pid, number)

        for number in SIGNALS:
            signal.signal(number, pass_on)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [WARNING])
        if stop.signalled:
            pass_on(WARNING, None)
        return _wait_for(processes)


def _wait_for(processes: list[BaseProcess]) -> int:
    """Wait until all ranks have ended, or until one has failed and the others have had time to."""
    while None in (statuses := [one.exitcode for one in processes]) and not any(statuses):
        time.sleep(0.1)
    deadline = time.monotonic() + GRACE_SECONDS
    for rank, (process, status) in enumerate(zip(processes, statuses, strict=True)):
        if status and status < 0:
            cause = f" The system does that when memory runs out. {LESS_MEMORY}"
            killed = status == -signal.SIGKILL
            log.warning(f"Rank {rank} was ended by signal {-status}.{cause * killed}")
        process.join(max(deadline - time.monotonic(), 0))
    return int(any(statuses))
