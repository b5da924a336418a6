"""The tasks that a stage can mix."""

from trainer.recipes.schema import (
    CaptionSettings,
    LikelihoodSettings,
    SelfCriticalSettings,
    TaskSettings,
)
from trainer.tasks.base import Material, Task
from trainer.tasks.caption import CaptionTask
from trainer.tasks.constraint import ConstrainedCaptionTask
from trainer.tasks.paraphrase import ParaphraseTask
from trainer.tasks.reconstruction import ReconstructionTask
from trainer.tasks.self_critical import SelfCriticalTask

_BY_LIKELIHOOD = {task.name: task for task in (CaptionTask, ParaphraseTask, ReconstructionTask)}


def build_task(name: str, settings: TaskSettings, material: Material) -> Task:
    if isinstance(settings, SelfCriticalSettings):
        return SelfCriticalTask(settings, material)
    if isinstance(settings, CaptionSettings) and settings.constraint:
        return ConstrainedCaptionTask(settings, material)
    assert isinstance(settings, LikelihoodSettings)
    return _BY_LIKELIHOOD[name](settings, material)
