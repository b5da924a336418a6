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
        job = Job(recipe, size, amounts, bool(inputs.text), group.size, least[0])
        setup = choose_setup(job, config, Hardware(group.device, *least))
        check_compiling(recipe.running, setup.settings, group.device)
        changed = setup.at_once or setup.recompute != recipe.running.activation_checkpointing
        if changed or setup.config not in (config, default_config(group.size)):
            log.info(f"To fit the memory, the training takes {setup}.")
        return job, setup

    return group.on_main(settle)
