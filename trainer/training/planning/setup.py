"""Settling, as a training starts, how its ranks will hold the model."""

import logging
import socket
from collections.abc import Iterable

from paracap.data_shards.format.records import CaptionSet
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.config import check_compiling, default_config
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.planning.amounts import Amounts
from paracap.trainer.training.planning.choice import Hardware, Setup, choose_setup
from paracap.trainer.training.planning.memory import Job
from paracap.trainer.training.planning.sizing import StartConfig, model_size

log = logging.getLogger(__name__)

FEWEST_ON_A_GPU = 4  # Samples in a step of the papers' model.


def settle_setup(
    recipe: Recipe,
    inputs: Inputs,
    captions: Iterable[CaptionSet],
    config: str | None,
    group: ProcessGroup,
) -> tuple[Job, Setup]:
    """Choose or check the config, before any weights are downloaded. All ranks call this."""
    hosts = group.gather(socket.gethostname)
    each = group.gather(lambda: Hardware.here(group.device, hosts.count(hosts[group.rank])))

    def settle() -> tuple[Job, Setup]:
        start = StartConfig.read(inputs.start) if inputs.start else None
        amounts = Amounts.of(captions, inputs.given_shards())
        size = model_size(recipe, start, amounts)
        least = min(one.memory for one in each), min(one.host_memory for one in each)
        job = Job(recipe, size, amounts, bool(inputs.text), group.size, least[0], each[0].is_gpu)
        setup = choose_setup(job, config, Hardware(group.device, *least))
        check_compiling(recipe.running, setup.settings, group.device)
        changed = setup.at_once or setup.recompute != recipe.running.activation_checkpointing
        if changed or setup.config not in (config, default_config(group.size)):
            log.info(f"To fit the memory, the training takes {setup}.")
        warn_of_small_batches(job, group.device.type)
        return job, setup

    return group.on_main(settle)


def warn_of_small_batches(job: Job, device_type: str) -> None:
    """Batches are global, so the shipped ones leave many GPUs with little or nothing to do."""
    is_light = device_type == "cuda" and not job.recipe.pretrained
    wanted = job.ranks * (FEWEST_ON_A_GPU if is_light else 1)
    keys = [
        f"stages.{stage.name}.tasks.{name}.batch is {task.batch}"
        for stage in job.stages
        for name, task in list(job.tasks_of(stage).items())[:1]
        if task.batch < wanted
    ]
    if keys and job.ranks > 1:
        log.warning(
            f"{job.ranks} ranks share each batch, and will mostly wait: {', '.join(keys)}. Raise "
            f"that to {wanted} or more with --set, or take fewer ranks."
        )
