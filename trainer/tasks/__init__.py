"""The tasks that a stage can mix."""

from paracap.data_shards.common.plugins import Registry
from paracap.trainer.tasks.base import Task
from paracap.trainer.tasks.bridge import BridgeTask
from paracap.trainer.tasks.caption import CaptionTask
from paracap.trainer.tasks.paraphrase import ParaphraseTask
from paracap.trainer.tasks.reconstruction import ReconstructionTask
from paracap.trainer.tasks.self_critical import SelfCriticalTask
from paracap.trainer.tasks.settings import TaskSettings


def _check_plugin(name: str, task: type[Task]) -> None:
    if not issubclass(task, Task) or not issubclass(task.settings_class, TaskSettings):
        raise TypeError("it must be a Task whose settings_class derives from TaskSettings")
    if task.name != name or not task.ability:
        raise ValueError(f"it needs the name '{name}', and an ability")


# A stage runs its tasks in this order, and counts its epochs by the first.
TASKS: Registry[type[Task]] = Registry(
    "task",
    {
        "caption": CaptionTask,
        "self_critical": SelfCriticalTask,
        "bridge": BridgeTask,
        "paraphrase": ParaphraseTask,
        "reconstruction": ReconstructionTask,
    },
    _check_plugin,
)
