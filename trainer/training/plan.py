"""What a recipe's stages come to on this data: their tasks, streams and steps."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.load.decoding import Augmentation
from paracap.trainer.artifacts.locations import stage_folder
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.engine.optimizers import schedule_factor
from paracap.trainer.models.protocols import Model, ModelSpec
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.recipes.schema import Recipe, Stage
from paracap.trainer.tasks import TASKS
from paracap.trainer.tasks.base import Task, TaskContext
from paracap.trainer.training.data.feed import Stream
from paracap.trainer.training.data.text_stats import TrainingText

log = logging.getLogger(__name__)

FEW_VALIDATION_PICTURES = 20


@dataclass(frozen=True)
class StagePlan:
    number: int
    stage: Stage
    streams: list[Stream]  # An epoch is one of the first.
    folder: Path  # Of its best weights.
    model: ModelInfo  # Of the model that the stage will make.
    text_encoder: Path | None  # The folder of the earlier stage whose encoder a task reads.
    shares: Mapping[str, int]  # What each data set counts for in validation, by its name.
    earlier_lengths: Sequence[int] = ()  # Its steps before each time that it was lengthened.

    @property
    def tasks(self) -> list[Task]:
        return [stream.task for stream in self.streams]

    @property
    def epoch_steps(self) -> int:
        return self.streams[0].epoch_steps

    @property
    def epochs(self) -> int:
        return self.stage.needed_epochs(self.epoch_steps)

    @property
    def steps(self) -> int:
        return self.stage.steps(self.epoch_steps)

    @property
    def monitor(self) -> str:
        """The score that chooses the best weights."""
        has_loss = not all(task.generates for task in self.tasks)
        is_small = len(self.streams[0].val) < self.stage.validation.min_images
        is_unscored = not any(stream.can_score for stream in self.streams)
        return "loss" if has_loss and (is_small or is_unscored) else self.stage.validation.monitor

    @property
    def largest_batch(self) -> int:
        return max(stream.batch for stream in self.streams)

    @property
    def decodes(self) -> bool:
        """Whether its validation writes sentences and scores them."""
        return any(stream.task.scores and stream.can_score for stream in self.streams)

    @property
    def validation_decoding(self) -> Decoding:
        return self.model.decoding.changed(beam=self.stage.validation.beam)

    def learning_rate(self, step: int) -> float:
        lengths = [*self.earlier_lengths, self.steps]
        factor = schedule_factor(self.stage.schedule, step, lengths, self.epoch_steps)
        return self.stage.optimizer.learning_rate * factor

    def validates(self, steps: int) -> bool:
        """Say whether a validation follows so many steps."""
        every = self.stage.validation.every_steps or self.epoch_steps
        return steps % every == 0 or steps in (*self.earlier_lengths, self.steps)

    def factors(self, step: int) -> dict[str, float]:
        """Return the factor of each loss in this step."""
        by_task = (stream.task.factors(step / self.epoch_steps) for stream in self.streams)
        return {term: factor for factors in by_task for term, factor in factors.items()}


def plan_stages(
    recipe: Recipe,
    spec: ModelSpec,
    text: TrainingText,
    run: Path,
    captions: Callable[[], Iterable[Sequence[str]]],
    load_network: Callable[[Path], Model],
    first: Path | None,
) -> list[StagePlan]:
    length = recipe.decoding.max_length or text.stats.usual_length or text.stats.usual_text_length
    extractor = text.corpus.data.extractor
    common = TaskContext(spec, recipe.data.max_tokens, length, captions, extractor=extractor)
    plans: list[StagePlan] = []
    for number, stage in enumerate(recipe.stages):
        frozen = _text_encoder(recipe, number, plans) if stage.text_encoder else None
        spec = _spec_for(stage, spec)
        encoder = partial(load_network, frozen) if frozen else None
        earlier = plans[-1].folder if plans else first
        start = partial(load_network, earlier) if earlier and stage.transfer == "both" else None
        context = replace(common, spec=spec, text_encoder=encoder, starting_model=start)
        if streams := _streams(recipe, stage, text, context):
            stage = _with_fitting_optimizer(stage, len(streams[0].split))
            folder = stage_folder(run, number, stage.name)
            model = _planned_model(recipe, [stream.task for stream in streams], text, frozen)
            plans.append(
                StagePlan(number, stage, streams, folder, model, frozen, text.corpus.shares)
            )
            _comment_on_length(plans[-1])
    if not plans:
        raise UserError(
            f"The recipe has only text tasks, and {text.corpus.data.name} gives them nothing "
            "to learn. Add a stage that reads pictures, or --text, or a second caption for each "
            "image."
        )
    tasks = [task for stage in recipe.stages for task in stage.tasks.chosen().values()]
    if text.corpus.extra and all(getattr(t, "corpus", "captions") == "captions" for t in tasks):
        raise UserError(
            f"No task of the recipe reads --text. Add a {' or a '.join(_tasks_on_tokens())} task, "
            "as recipe joint has, or leave --text out."
        )
    _comment_on_validation(plans, text.corpus.data.name)
    return plans


def as_planned(recipe: Recipe, plans: Sequence[StagePlan]) -> Recipe:
    """Return the recipe with the optimizers that its stages really take."""
    planned = {plan.number: plan.stage for plan in plans}
    stages = [planned.get(number, stage) for number, stage in enumerate(recipe.stages)]
    return recipe.model_copy(update={"stages": stages})


def _with_fitting_optimizer(stage: Stage, images: int) -> Stage:
    if (fitting := stage.optimizer.for_images(images)) != stage.optimizer:
        log.info(
            f"With {images:,} training pictures, stage {stage.name} takes {fitting.name} at a "
            f"learning rate of {fitting.learning_rate:g}."
        )
    return stage.model_copy(update={"optimizer": fitting})


def _spec_for(stage: Stage, earlier: ModelSpec) -> ModelSpec:
    """A model with a bridge reads regions too, once a stage teaches it what they mean."""
    if not (isinstance(earlier, JointSpec) and earlier.bridge):
        return earlier
    pictured = [task for task in stage.tasks.classes() if task.reads_pictures]
    is_taught = earlier.bridge.reads_regions or not all(task.generates for task in pictured)
    bridge = replace(earlier.bridge, reads_regions=bool(pictured) and is_taught)
    return replace(earlier, bridge=bridge)


def _tasks_on_tokens() -> dict[str, type[Task]]:
    tasks = TASKS.usable.items()
    return {name: task for name, task in tasks if not (task.reads_pictures or task.reads_vectors)}


def _streams(
    recipe: Recipe, stage: Stage, text: TrainingText, context: TaskContext
) -> list[Stream]:
    streams = []
    for name, settings in stage.tasks.chosen().items():
        if getattr(settings, "only_with_text", False) and not text.corpus.extra:
            log.info(f"Stage {stage.name} leaves out its {name} task, since no --text is given.")
            continue
        task = TASKS.load(name)(settings, context)
        split, corpus = text.corpus.training_split(settings), getattr(settings, "corpus", "")
        if not len(split) or (task.needs_pairs and not text.stats.has_pairs(corpus)):
            lack = "pairs" if task.needs_pairs else "sentences"
            log.warning(
                f"Stage {stage.name} leaves out its {name} task: the data has no {lack} for it."
            )
        else:
            seed = derive_seed(recipe.seed, "order", stage.name, name)
            # Beside a task that reads pictures, the bridge validates on its text.
            on_pairs = task.reads_vectors and not any(
                t.reads_pictures for t in stage.tasks.classes()
            )
            val, by_data = text.corpus.validation_splits(
                settings, stage.validation.images, on_pairs
            )
            augmentation = Augmentation(**dict(recipe.data.augment or {}))
            streams.append(Stream(task, split, val, settings.batch, seed, by_data, augmentation))
    return streams


def _planned_model(
    recipe: Recipe, tasks: Sequence[Task], text: TrainingText, text_encoder: Path | None
) -> ModelInfo:
    wanted, context = recipe.decoding, tasks[0].context
    length, innate = context.max_length, context.spec.innate_abilities
    if not wanted.max_length and not all(task.reads_pictures for task in tasks):
        length = max(length, text.stats.usual_text_length)
    scale = next(filter(None, (task.alignment_scale() for task in tasks)), None)
    return ModelInfo(
        context.spec,
        text.corpus.data.extractor,
        Decoding(wanted.beam, wanted.length_penalty, length),
        tasks=tuple(task.name for task in tasks),
        abilities=tuple(dict.fromkeys([*(task.ability for task in tasks), *innate])),
        constraint={"text_encoder": text_encoder.name, "scale": scale}
        if text_encoder and scale
        else None,
        training={},
        rewarded_by=tuple(filter(None, (task.judge_weights() for task in tasks))),
    )


def _text_encoder(recipe: Recipe, number: int, earlier: list[StagePlan]) -> Path:
    for plan in reversed(earlier):
        reads_text = not all(task.reads_pictures for task in plan.tasks)
        if reads_text and plan.stage.name in recipe.text_stages(number):
            return plan.folder
    lone = (name for name, task in _tasks_on_tokens().items() if not task.needs_pairs)
    raise UserError(
        f"Stage {recipe.stages[number].name} has no text encoder, since this data gives the "
        "stages before it no text task. Give one of them a text task that needs no pairs: "
        f"{', '.join(lone)}."
    )


def _comment_on_validation(plans: Sequence[StagePlan], data: str) -> None:
    for plan in (plan for plan in plans if plan.monitor != plan.stage.validation.monitor):
        count = len(plan.streams[0].val) if plan.streams[0].can_score else 0
        log.info(
            f"With {count:,} validation picture(s), the loss chooses the best "
            f"weights of stage {plan.stage.name}."
        )
    as_asked = (plan for plan in plans if plan.monitor == plan.stage.validation.monitor)
    sizes = [len(s.val) for plan in as_asked for s in plan.streams if s.task.reads_pictures]
    if sizes and min(sizes) < FEW_VALIDATION_PICTURES:
        log.warning(
            f"Validation has only {min(sizes)} picture(s) of {data}, so chance has a large part in "
            f"choosing the best weights. Hold out at least {FEW_VALIDATION_PICTURES} as val."
        )


def _comment_on_length(plan: StagePlan) -> None:
    stage = plan.stage
    if plan.steps > stage.epochs * plan.epoch_steps:
        log.info(f"Stage {stage.name} gets {plan.epochs:,} epochs, to reach its min_steps.")
    if stage.schedule.warmup_within(plan.steps) >= plan.steps > 1:
        log.warning(
            f"Stage {stage.name} ends after {plan.steps:,} steps, within its warm-up of "
            f"{stage.schedule.warmup_steps:,}, and will learn little. "
            f"Lower stages.{stage.name}.schedule.warmup_steps, or raise its epochs."
        )
    if not any(plan.factors(plan.steps - 1).values()):
        log.warning(f"Stage {stage.name} ends before any of its losses is on. Lower from_epoch.")
