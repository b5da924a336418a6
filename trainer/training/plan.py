"""What a recipe's stages come to on this data: their tasks, streams and steps."""

import logging
from dataclasses import dataclass
from pathlib import Path

from data_shards.errors import UserError
from data_shards.seeds import derive_seed
from data_shards.tokenizers.base import Tokenizer
from trainer.inference.locations import stage_folder
from trainer.recipes.schema import Recipe, Stage
from trainer.tasks import build_task
from trainer.training.corpus import Corpus, Survey
from trainer.training.feed import Stream

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StagePlan:
    number: int
    stage: Stage
    streams: list[Stream]  # An epoch is one of the first.
    folder: Path  # Of its best weights.

    @property
    def epoch_steps(self) -> int:
        return self.streams[0].epoch_steps

    @property
    def steps(self) -> int:
        whole = self.stage.epochs * self.epoch_steps
        return min(whole, self.stage.max_steps or whole)


def plan_stages(
    recipe: Recipe, corpus: Corpus, survey: Survey, tokenizer: Tokenizer, run: Path
) -> list[StagePlan]:
    features = corpus.dataset.manifest.extractor["feature_size"]
    plans = []
    for number, stage in enumerate(recipe.stages):
        streams = []
        for name, settings in stage.tasks.chosen().items():
            task = build_task(name, settings, tokenizer, recipe.data.max_tokens, features)
            if task.reads_pictures or survey.pairs:
                seed = derive_seed(recipe.seed, "order", stage.name, name)
                streams.append(
                    Stream(task, corpus.split_for(task.reads_pictures), settings.batch, seed)
                )
            else:
                log.warning(
                    f"Stage {stage.name} leaves out its {name} task: the data has no pairs."
                )
        if not streams:
            continue
        plan = StagePlan(number, stage, streams, stage_folder(run, number, stage.name))
        if stage.schedule.warmup_steps >= plan.steps:
            log.warning(
                f"Stage {stage.name} ends after {plan.steps:,} steps, within its warm-up of "
                f"{stage.schedule.warmup_steps:,}, and will learn little. "
                f"Lower stages.{stage.name}.schedule.warmup_steps, or raise its epochs."
            )
        plans.append(plan)
    if not plans:
        raise UserError(
            f"The recipe only paraphrases, and no training image of {corpus.dataset.folder} gives "
            "it two captions. Add a caption stage, or captions."
        )
    return plans
