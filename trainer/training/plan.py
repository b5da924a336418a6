"""What a recipe's stages come to on this data: their tasks, streams and steps."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.seeds import derive_seed
from paracap.trainer.artifacts.locations import stage_folder
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.layers import Architecture
from paracap.trainer.recipes.schema import Recipe, Stage
from paracap.trainer.tasks import build_task
from paracap.trainer.tasks.base import TaskContext
from paracap.trainer.training.data.feed import Stream
from paracap.trainer.training.data.text_stats import Text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StagePlan:
    number: int
    stage: Stage
    streams: list[Stream]  # An epoch is one of the first.
    folder: Path  # Of its best weights.
    max_tokens: int | None
    max_length: int  # Of a generated sentence.
    text_encoder: Path | None  # The folder of the stage that its constraint freezes.

    @property
    def epoch_steps(self) -> int:
        return self.streams[0].epoch_steps

    @property
    def epochs(self) -> int:
        return max(self.stage.epochs, math.ceil(self.stage.min_steps / self.epoch_steps))

    @property
    def steps(self) -> int:
        whole = self.epochs * self.epoch_steps
        return min(whole, self.stage.max_steps or whole)

    @property
    def largest_batch(self) -> int:
        return max(stream.batch for stream in self.streams)

    def factors(self, step: int) -> dict[str, float]:
        """What each loss counts for in this step."""
        by_task = (stream.task.factors(step / self.epoch_steps) for stream in self.streams)
        return {term: factor for factors in by_task for term, factor in factors.items()}


def architecture(recipe: Recipe, text: Text) -> Architecture:
    features = text.corpus.dataset.extractor["feature_size"]
    return Architecture(len(text.tokenizer), features, **recipe.model.model_dump())


def plan_stages(
    recipe: Recipe,
    text: Text,
    run: Path,
    captions: Callable[[], Iterable[Sequence[str]]],
    load_network: Callable[[Path], JointModel],
) -> list[StagePlan]:
    material = TaskContext(
        text.tokenizer,
        text.corpus.dataset.extractor["feature_size"],
        recipe.data.max_tokens,
        recipe.decoding.max_length or text.survey.usual_length,
        captions,
    )
    plans: list[StagePlan] = []
    for number, stage in enumerate(recipe.stages):
        frozen = _text_encoder(recipe, number, plans) if stage.tasks.constraint else None
        loader = partial(load_network, frozen) if frozen else None
        if streams := _streams(recipe, stage, text, replace(material, text_encoder=loader)):
            folder = stage_folder(run, number, stage.name)
            limits = material.max_tokens, material.max_length
            plans.append(StagePlan(number, stage, streams, folder, *limits, frozen))
            _comment_on_length(plans[-1])
    if not plans:
        raise UserError(
            f"The recipe has only text tasks, and {text.corpus.dataset.name} gives them nothing "
            "to learn. Add a caption stage, or --text, or a second caption for each image."
        )
    tasks = [task for stage in recipe.stages for task in stage.tasks.chosen().values()]
    if text.corpus.extra and all(getattr(t, "corpus", "captions") == "captions" for t in tasks):
        raise UserError(
            "No task of the recipe reads --text. Add a paraphrase or a reconstruction task, as "
            "recipe joint has, or leave --text out."
        )
    return plans


def _streams(recipe: Recipe, stage: Stage, text: Text, material: TaskContext) -> list[Stream]:
    streams = []
    for name, settings in stage.tasks.chosen().items():
        if getattr(settings, "only_with_text", False) and not text.corpus.extra:
            log.info(f"Stage {stage.name} leaves out its {name} task, since no --text is given.")
            continue
        task = build_task(name, settings, material)
        split, corpus = text.corpus.training_split(settings), getattr(settings, "corpus", "")
        if not len(split) or (name == "paraphrase" and not text.survey.has_pairs(corpus)):
            lack = "pairs" if name == "paraphrase" else "sentences"
            log.warning(
                f"Stage {stage.name} leaves out its {name} task: the data has no {lack} for it."
            )
        else:
            seed = derive_seed(recipe.seed, "order", stage.name, name)
            val = text.corpus.validation_split(settings, stage.validation.images)
            streams.append(Stream(task, split, val, settings.batch, seed))
    return streams


def _text_encoder(recipe: Recipe, number: int, earlier: list[StagePlan]) -> Path:
    for plan in reversed(earlier):
        reads_text = any(not stream.task.reads_pictures for stream in plan.streams)
        if reads_text and plan.stage.name in recipe.text_stages(number):
            return plan.folder
    raise UserError(
        f"The constraint of stage {recipe.stages[number].name} has no text encoder, since this "
        "data gives the stages before it no text task. Add reconstruction to one of them."
    )


def _comment_on_length(plan: StagePlan) -> None:
    stage = plan.stage
    if plan.steps > stage.epochs * plan.epoch_steps:
        log.info(f"Stage {stage.name} gets {plan.epochs:,} epochs, to reach its min_steps.")
    if stage.schedule.warmup_steps >= plan.steps:
        log.warning(
            f"Stage {stage.name} ends after {plan.steps:,} steps, within its warm-up of "
            f"{stage.schedule.warmup_steps:,}, and will learn little. "
            f"Lower stages.{stage.name}.schedule.warmup_steps, or raise its epochs."
        )
    if not any(plan.factors(plan.steps - 1).values()):
        log.warning(f"Stage {stage.name} ends before any of its losses is on. Lower from_epoch.")
