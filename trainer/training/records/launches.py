"""What ran: the software, the hardware and the job of each start of a run."""

import json
import os
import platform
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from typing import Any

import torch

from paracap.data_shards.common.devices import total_memory
from paracap.data_shards.common.files import write_text
from paracap.data_shards.common.matmul import cpu_abilities
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.distributed.process_group import ProcessGroup, node_name
from paracap.trainer.engine.config import DeepSpeedSettings
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.secrets import without_secrets

_PACKAGES = ("paracap", "torch", "deepspeed", "transformers")
_SLURM = ("job_id", "job_name", "array_job_id", "array_task_id", "job_partition", "job_nodelist")


def describe_launch(
    settings: DeepSpeedSettings,
    plans: Sequence[StagePlan],
    data: Sequence[Dataset],
    text: Sequence[Dataset],
    group: ProcessGroup,
) -> dict[str, Any]:
    """All ranks call this."""
    ranks = Counter(group.gather(lambda: _hardware(group.device)))
    slurm = {name: os.environ.get(f"SLURM_{name.upper()}") for name in _SLURM}
    precision = settings.precision
    launch = {
        "time": datetime.now().astimezone().isoformat(timespec="seconds"),
        "versions": _versions(),
        "ranks": group.size,
        "hardware": [{**dict(facts), "ranks": count} for facts, count in ranks.items()],
        "slurm": {name: value for name, value in slurm.items() if value},
        "zero": settings.zero_stage,
        "precision": precision.name + " autocast" * precision.autocast,
        "deepspeed_config": {"file": settings.source, "content": settings.written},
        "accumulation": {
            plan.stage.name: settings.micro_batches(plan.largest_batch, group.size)
            for plan in plans
        },
        "data": list(map(_dataset, data)),
        "text": list(map(_dataset, text)),
    }
    return without_secrets(launch)


def note_launch(run: RunFolder, launch: dict[str, Any]) -> None:
    earlier = run.launches.read_text() if run.launches.exists() else ""
    write_text(run.launches, earlier + json.dumps(launch) + "\n")


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # A checkout need not be installed.
            found[name] = metadata.version(name)
    return found | ({"cuda": torch.version.cuda} if torch.version.cuda else {})


def _hardware(device: torch.device) -> tuple[tuple[str, Any], ...]:
    processor = cpu_abilities().get("cpu_name") or platform.machine()
    facts = {
        "host": node_name(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else processor,
        "memory_gb": round(total_memory(device) / 1e9, 1),
        "threads": torch.get_num_threads(),
    }
    return tuple(facts.items())


def _dataset(dataset: Dataset) -> dict[str, Any]:
    manifest = dataset.manifest
    sizes = {
        name: sum(shard.images for shard in dataset.shards_of(name)) for name in manifest.splits
    }
    return {"place": dataset.full_name, "fingerprint": manifest.fingerprint, "samples": sizes}
