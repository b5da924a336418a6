"""What all stages of a run share."""

from dataclasses import dataclass

from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.distributed.signals import StopRequest
from paracap.trainer.distributed.watchdog import Watchdog
from paracap.trainer.engine.checkpoints import Checkpoints
from paracap.trainer.engine.config import DeepSpeedSettings
from paracap.trainer.engine.partitioning import ModelBuilder
from paracap.trainer.recipes.schema import RunningSettings
from paracap.trainer.training.data.mixture import Mixture
from paracap.trainer.training.records.run_folder import RunFolder


@dataclass(frozen=True)
class RunContext:
    seed: int
    running: RunningSettings
    data: Mixture
    run: RunFolder
    builder: ModelBuilder
    checkpoints: Checkpoints
    stop: StopRequest
    watchdog: Watchdog

    @property
    def deepspeed(self) -> DeepSpeedSettings:
        return self.builder.settings

    @property
    def group(self) -> ProcessGroup:
        return self.builder.group
