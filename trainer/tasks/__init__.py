"""The tasks that a stage can mix."""

from data_shards.tokenizers.base import Tokenizer
from trainer.recipes.schema import TaskSettings
from trainer.tasks.base import Task
from trainer.tasks.caption import CaptionTask
from trainer.tasks.paraphrase import ParaphraseTask


def build_task(
    name: str, settings: TaskSettings, tokenizer: Tokenizer, max_tokens: int | None, features: int
) -> Task:
    if name == CaptionTask.name:
        return CaptionTask(settings, tokenizer, max_tokens, features)
    return ParaphraseTask(settings, tokenizer, max_tokens)
