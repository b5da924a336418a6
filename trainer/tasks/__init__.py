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


def build_task(name: str, settings: TaskSettings, material: Material) -> Task:
    if isinstance(settings, SelfCriticalSettings):
        return SelfCriticalTask(settings, material)
    if isinstance(settings, CaptionSettings) and settings.constraint:
        return ConstrainedCaptionTask(settings, material)
    assert isinstance(settings, LikelihoodSettings)
    if name == CaptionTask.name:
        return CaptionTask(settings, material)
    kind = ParaphraseTask if name == ParaphraseTask.name else ReconstructionTask
    return kind(settings, material)
