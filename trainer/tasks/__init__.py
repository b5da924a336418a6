"""The tasks that a stage can mix."""

from paracap.data_shards.common.plugins import Registry
from paracap.trainer.tasks.base import Task
from paracap.trainer.tasks.caption import CaptionTask
from paracap.trainer.tasks.paraphrase import ParaphraseTask
from paracap.trainer.tasks.reconstruction import ReconstructionTask
from paracap.trainer.tasks.self_critical import SelfCriticalTask

# A stage runs its tasks in this order, and counts its epochs by the first.
TASKS: Registry[type[Task]] = Registry(
    "task",
    {
        "caption": CaptionTask,
        "self_critical": SelfCriticalTask,
        "paraphrase": ParaphraseTask,
        "reconstruction": ReconstructionTask,
    },
)
