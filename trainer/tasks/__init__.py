"""The tasks that a stage can mix."""

from paracap.trainer.recipes.schema import (
    CaptionSettings,
    LikelihoodSettings,
    SelfCriticalSettings,
    TaskSettings,
)
from paracap.trainer.tasks.base import Task, TaskContext
from paracap.trainer.tasks.caption import CaptionTask
from paracap.trainer.tasks.constraint import ConstrainedCaptionTask
from paracap.trainer.tasks.paraphrase import ParaphraseTask
from paracap.trainer.tasks.reconstruction import ReconstructionTask
from paracap.trainer.tasks.self_critical import SelfCriticalTask

_BY_LIKELIHOOD = {task.name: task for task in (CaptionTask, ParaphraseTask, ReconstructionTask)}


def build_task(name: str, settings: TaskSettings, material: TaskContext) -> Task:
    if isinstance(settings, SelfCriticalSettings):
        return SelfCriticalTask(settings, material)
    if isinstance(settings, CaptionSettings) and settings.constraint:
        return ConstrainedCaptionTask(settings, material)
    assert isinstance(settings, LikelihoodSettings)
    return _BY_LIKELIHOOD[name](settings, material)
