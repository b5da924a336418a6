"""What a recipe's stages come to on this data: their tasks, streams and steps."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from data_shards.errors import UserError
from data_shards.seeds import derive_seed
from trainer.inference.locations import stage_folder
from trainer.inference.model_folder import load_model
from trainer.models.joint import JointModel
from trainer.recipes.schema import Recipe, Stage
from trainer.tasks import build_task
from trainer.tasks.base import Material
from trainer.training.corpus import Text
from trainer.training.feed import Stream

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StagePlan:
    number: int
    stage: Stage
    streams: list[Stream]  # An epoch is one of the first.
    folder: Path  # Of its best weights.
    max_tokens: int | None
    text_encoder: Path | None  # The folder of the stage that its constraint freezes.

    @property
    def epoch_steps(self) -> int:
        return self.streams[0].epoch_steps

    @property
    def steps(self) -> int:
        whole = self.stage.epochs * self.epoch_steps
        return min(whole, self.stage.max_steps or whole)

    def factors(self, step: int) -> dict[str, float]:
        """What each loss counts for in this step."""
        by_task = (stream.task.factors(step / self.epoch_steps) for stream in self.streams)
        return {term: factor for factors in by_task for term, factor in factors.items()}


def plan_stages(recipe: Recipe, text: Text, run: Path, device: torch.device) -> list[StagePlan]:
    material = Material(
        text.tokenizer,
        text.corpus.dataset.extractor["feature_size"],
        recipe.data.max_tokens,
        recipe.decoding.max_length or text.survey.usual_length,
        lambda: (sample.captions for sample in text.corpus.pictured.texts()),
    )
    plans: list[StagePlan] = []
    for number, stage in enumerate(recipe.stages):
        frozen = _text_encoder(recipe, number, plans) if stage.tasks.constraint else None
        loader = partial(_load_network, frozen, device) if frozen else None
        if streams := _streams(recipe, stage, text, replace(material, text_encoder=loader)):
            folder = stage_folder(run, number, stage.name)
            plans.append(StagePlan(number, stage, streams, folder, material.max_tokens, frozen))
            _warn_of_waste(plans[-1])
    if not plans:
        raise UserError(
            f"The recipe only paraphrases, and no training image of {text.corpus.dataset.name} "
            "gives it two captions. Add a caption stage, or captions."
        )
    return plans


def _load_network(folder: Path, device: torch.device) -> JointModel:
    return load_model(folder, device).network


def _streams(recipe: Recipe, stage: Stage, text: Text, material: Material) -> list[Stream]:
    streams = []
    for name, settings in stage.tasks.chosen().items():
        task = build_task(name, settings, material)
        split = text.corpus.split_for(task.reads_pictures)
        if not len(split) or (name == "paraphrase" and not text.survey.pairs):
            log.warning(
                f"Stage {stage.name} leaves out its {name} task: the data has no pairs for it."
            )
        else:
            seed = derive_seed(recipe.seed, "order", stage.name, name)
            streams.append(Stream(task, split, settings.batch, seed))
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


def _warn_of_waste(plan: StagePlan) -> None:
    stage = plan.stage
    if stage.schedule.warmup_steps >= plan.steps:
        log.warning(
            f"Stage {stage.name} ends after {plan.steps:,} steps, within its warm-up of "
            f"{stage.schedule.warmup_steps:,}, and will learn little. "
            f"Lower stages.{stage.name}.schedule.warmup_steps, or raise its epochs."
        )
    if not any(plan.factors(plan.steps - 1).values()):
        log.warning(f"Stage {stage.name} ends before any of its losses is on. Lower from_epoch.")
