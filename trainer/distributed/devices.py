"""Comparing the ranks' devices, before a fault in one can leave the others waiting in NCCL."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from paracap.data_shards.common.errors import SharedError
from paracap.data_shards.common.gpus import gpu_fault, unusable
from paracap.trainer.distributed.process_group import node_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RankDevice:
    host: str
    gpu: str | None  # Its UUID, since its number differs between processes.
    visible_gpus: int
    fault: str | None


def select_device(local_rank: int) -> tuple[torch.device, RankDevice]:
    if "OMP_NUM_THREADS" not in os.environ:
        neighbours = os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or "1"
        threads = max(torch.get_num_threads() // int(neighbours), 1)
        torch.set_num_threads(min(threads, int(os.environ.get("SLURM_CPUS_PER_TASK", threads))))
    # With one GPU bound to each task, every rank's device is number 0.
    number = local_rank % max(visible := torch.cuda.device_count(), 1)
    if (fault := gpu_fault(number)) or not torch.cuda.is_available():
        return torch.device("cpu"), RankDevice(node_name(), None, 0, fault)
    os.environ["LOCAL_RANK"] = str(number)
    torch.cuda.set_device(number)
    uuid = str(torch.cuda.get_device_properties(number).uuid)
    return torch.device("cuda", number), RankDevice(node_name(), uuid, visible, None)


def compare_devices(ranks: Sequence[RankDevice]) -> None:
    """Refuse ranks that cannot train together. Every rank comes to the same result."""
    for one in ranks:
        if one.fault:
            raise SharedError(unusable(one.fault, one.host))
    gpus, by_host = Counter(one.gpu for one in ranks), Counter(one.host for one in ranks)
    for one in ranks:
        if one.gpu is None and len(gpus) > 1:
            raise SharedError(
                f"A rank on {one.host} has no GPU, and other ranks have one. Give each a GPU, as "
                "with --gpus-per-task=1."
            )
        # The slices of a partitioned GPU share its UUID, but NCCL refuses those too.
        if one.gpu and gpus[one.gpu] > 1:
            raise SharedError(
                f"{gpus[one.gpu]} ranks on {one.host} share one GPU. Start as many tasks on a node "
                "as it has GPUs."
            )
    idle = [one for one in ranks if one.visible_gpus > by_host[one.host]]
    if idle and int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) == len(ranks) > 1:
        log.warning(
            f"{idle[0].host} has {idle[0].visible_gpus} GPUs, but only {by_host[idle[0].host]} "
            f"rank(s). To use them all, give srun --ntasks-per-node={idle[0].visible_gpus}."
        )
