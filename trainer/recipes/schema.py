"""The keys of a recipe. The manual lists them, and a test holds it to this file.

Each task and the model define their own keys, and this file puts them together.
"""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, create_model, model_serializer, model_validator

from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.shared.joint import DECODERS
from paracap.trainer.models.shared.settings import BridgeSettings, ModelSettings
from paracap.trainer.settings import (
    MOST_BEAMS,
    MOST_LENGTH,
    MOST_LENGTH_PENALTY,
    Count,
    Fraction,
    NotNegative,
    Positive,
    Section,
)
from paracap.trainer.tasks import TASKS
from paracap.trainer.tasks.base import Task
from paracap.trainer.tasks.settings import TaskSettings

VERSION = 1


class TokenizerSettings(Section):
    kind: Literal["word", "unigram", "bpe"] = Field(
        default="word", description="Use whole words, or one of sentencepiece's models."
    )
    min_count: Count = Field(
        default=1, description="With `word`, words that occur less often become unknown."
    )
    size: Count = Field(
        default=4000,
        description="With `unigram` and `bpe`, the most pieces, including 256 for bytes. It is "
        "raised if the characters alone need more.",
    )
    lowercase: bool = Field(default=False, description="Lower-case all text.")
    strip_punctuation: bool = Field(default=False, description="Drop punctuation outside words.")


class AugmentationSettings(Section):
    crop: Annotated[float, Field(gt=0, le=1)] = Field(
        default=1.0, description="A random crop keeps at least this share of each side."
    )
    flip: bool = Field(
        default=False,
        description="Mirror half of the pictures, without changing their captions.",
    )
    brightness: Fraction = Field(
        default=0.0, description="Change the brightness by up to this share, either way."
    )
    contrast: Fraction = Field(default=0.0, description="The same for the contrast.")


class DataSettings(Section):
    paired_images: Count | None = Field(
        default=None,
        description="How many training images keep their picture. Only the rest serve text tasks. "
        "Without this and `paired_share`, every image serves all tasks.",
    )
    paired_share: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="The same, as a share of the training split. `paired_images` wins.",
    )
    captions_per_image: Count | None = Field(
        default=None,
        description="An image with a picture keeps only this many captions, its first.",
    )
    max_tokens: Count | None = Field(
        default=None,
        description="If set, longer sentences are cut for training, but never for scoring.",
    )
    augment: AugmentationSettings | None = None


class DecodingSettings(Section):
    beam: Count = Field(
        default=3, le=MOST_BEAMS, description="The exported model's beam width; 1 is greedy."
    )
    length_penalty: NotNegative = Field(
        default=1.0,
        le=MOST_LENGTH_PENALTY,
        description="Beams are ranked by log-probability / length to this power.",
    )
    max_length: Annotated[int, Field(gt=0, le=MOST_LENGTH)] | None = Field(
        default=None,
        description="The most tokens in a caption. By default, 99.5% of the training captions fit.",
    )


class _Tasks(Section):
    def chosen(self) -> dict[str, TaskSettings]:
        return {name: settings for name, settings in self if settings is not None}

    def classes(self) -> list[type[Task]]:
        return [TASKS.load(name) for name in self.chosen()]

    @model_serializer(mode="wrap")
    def _without_unused_plugins(self, serialize: Any) -> dict[str, Any]:
        """A stored recipe must still load once a plug-in that it never used is uninstalled."""
        kept = TASKS.built_in.keys() | self.chosen().keys()
        return {name: keys for name, keys in serialize(self).items() if name in kept}


# These depend on which plug-ins are installed, so a type checker gets their general form.
if TYPE_CHECKING:
    Tasks = _Tasks
    Monitor = str
    DecoderName = str
else:
    Tasks = create_model(
        "Tasks",
        __base__=_Tasks,
        __module__=__name__,
        **{name: (task.settings_class | None, None) for name, task in TASKS.usable.items()},
    )
    Monitor = Literal["loss", *(score for task in TASKS.usable.values() for score in task.scores)]
    DecoderName = Literal[*DECODERS.names()]


class ModelSection(ModelSettings):
    decoder: DecoderName = Field(default="transformer", description="The kind of decoder.")


class OptimizerSettings(Section):
    name: Literal["radam", "adam", "adamw", "muon"] = Field(
        default="adamw",
        description="The optimizer, which starts anew in every stage. `muon` updates the hidden "
        "matrices by Muon, and the other weights by AdamW.",
    )
    learning_rate: Positive = Field(
        default=5e-4, description="The learning rate at the peak of the schedule."
    )
    beta1: Fraction = Field(
        default=0.9, description="The decay rate of the gradient's running mean."
    )
    beta2: Fraction = Field(
        default=0.999, description="The decay rate of the squared gradient's running mean."
    )
    epsilon: Positive = Field(
        default=1e-8, description="The term that is added to the update's denominator."
    )
    weight_decay: NotNegative = Field(
        default=0.0,
        description="Weight decay, on matrices only. It is decoupled in `adamw` and `muon`, and "
        "otherwise L2.",
    )
    clip: Positive | None = Field(default=1.0, description="The gradient is clipped to this norm.")
    min_images: int = Field(
        default=0,
        ge=0,
        description="Muon overfits a small data set. With fewer training pictures than this, "
        "`muon` gives way to `adamw` at a fifth of the learning rate.",
    )

    def for_images(self, images: int) -> Self:
        if self.name != "muon" or images >= self.min_images:
            return self
        return self.model_copy(update={"name": "adamw", "learning_rate": self.learning_rate / 5})


class ScheduleSettings(Section):
    name: Literal["constant", "noam", "cosine", "linear", "step"] = Field(
        default="constant",
        description="After the warm-up, `noam` falls as 1/√step, while `cosine` and `linear` fall "
        "to zero.",
    )
    warmup_steps: Annotated[int, Field(ge=0)] = Field(
        default=0, description="The learning rate first rises linearly for this many steps."
    )
    warmup_share: Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None,
        description="On small data, the warm-up takes at most this share of the steps.",
    )
    decay: Annotated[float, Field(gt=0, le=1)] = Field(
        default=0.8, description="With `step`, each decay multiplies the learning rate by this."
    )
    decay_epochs: Count = Field(
        default=3, description="With `step`, the number of epochs between two decays."
    )

    def warmup_within(self, steps: int) -> int:
        """Return the length of the warm-up in a stage of so many steps."""
        if self.warmup_share is None:
            return self.warmup_steps
        return min(self.warmup_steps, math.ceil(self.warmup_share * steps))

    @model_validator(mode="after")
    def _noam_warms_up(self) -> Self:
        if self.name == "noam" and not self.warmup_steps:
            raise ValueError("the noam schedule needs warmup_steps above 0")
        return self


class ValidationSettings(Section):
    monitor: Monitor = Field(
        default="loss",
        description="The score that picks the best weights. `reconstruction` is a BLEU-4 score.",
    )
    patience: Count | None = Field(
        default=None, description="Stop after this many validations without a new best."
    )
    every_steps: Count | None = Field(
        default=None, description="Validate every so many steps, instead of after every epoch."
    )
    images: Count | None = Field(
        default=5000,
        description="Validate on at most this many samples of `--data`, and of each `--text`.",
    )
    min_images: int = Field(
        default=0,
        ge=0,
        description="With fewer validation pictures than this, monitor the loss, which is less "
        "noisy.",
    )
    beam: Count = Field(
        default=1, le=MOST_BEAMS, description="The beam width for the validation captions."
    )


class Stage(Section):
    name: str = Field(
        pattern=r"^[A-Za-z][\w-]*$", description="The stage's name, which must be unique."
    )
    tasks: Tasks
    transfer: Literal["none", "encoder", "decoder", "both"] = Field(
        default="both", description="Which parts to keep of the previous stage's best weights."
    )
    epochs: Count = Field(
        default=10,
        description="The number of passes over the images, or in a text stage over the sets.",
    )
    min_steps: int = Field(
        default=0,
        ge=0,
        description="On small data, add epochs until there are so many steps. "
        "`patience` cannot end the stage before then, but `max_steps` can.",
    )
    max_steps: Count | None = Field(
        default=None, description="End the stage after at most this many steps."
    )
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    validation: ValidationSettings = ValidationSettings()

    def needed_epochs(self, epoch_steps: int) -> int:
        """Return the epochs that also reach `min_steps`, if an epoch has so many steps."""
        return max(self.epochs, math.ceil(self.min_steps / epoch_steps))

    def steps(self, epoch_steps: int) -> int:
        """Return the stage's length, if an epoch has so many steps."""
        whole = epoch_steps * self.needed_epochs(epoch_steps)
        return min(whole, self.max_steps or whole)

    def with_tasks(self, names: Collection[str]) -> "Stage":
        """Return the stage without its other tasks."""
        dropped = dict.fromkeys(self.tasks.chosen().keys() - names)
        return self.model_copy(update={"tasks": self.tasks.model_copy(update=dropped)})

    @property
    def text_encoder(self) -> str | bool:
        """The stage whose frozen encoder a task needs: a name, True for the latest, or False."""
        wishes = (task.text_encoder for task in self.tasks.chosen().values())
        return next(filter(None, wishes), False)

    @model_validator(mode="after")
    def _can_be_monitored(self) -> Self:
        if not self.tasks.chosen():
            raise ValueError("give the stage a task, such as tasks: {caption: {}}")
        monitor, tasks = self.validation.monitor, self.tasks.classes()
        if monitor == "loss" and all(task.generates for task in tasks):
            instead = "".join(f"; set validation.monitor to {name}" for name in tasks[0].scores[:1])
            raise ValueError(f"{tasks[0].name} has no validation loss{instead}")
        if monitor != "loss" and not any(monitor in task.scores for task in tasks):
            needed = next(name for name, task in TASKS.usable.items() if monitor in task.scores)
            raise ValueError(f"to monitor {monitor}, add the {needed} task")
        return self


class RunningSettings(Section):
    """What is no part of the method, and so may change when a run resumes."""

    log_every_steps: Count = Field(
        default=20, description="Write a line of `metrics.jsonl` every so many steps."
    )
    save_every_minutes: Positive = Field(
        default=10.0, description="Save a checkpoint this often, and also before every validation."
    )
    keep_checkpoints: Annotated[int, Field(ge=2)] = Field(
        default=2,
        description="How many checkpoints to keep. It is at least two, in case one is damaged.",
    )
    hang_minutes: Annotated[float, Field(gt=0, le=25)] = Field(
        default=5.0, description="The job ends when no rank has made progress for this long."
    )
    activation_checkpointing: bool = Field(
        default=False, description="Save memory by running each block again in the backward pass."
    )
    frozen_weights: Literal["auto", "fp32", "bf16"] = Field(
        default="auto",
        description="The type in which a pretrained model's frozen matrices are held. With `auto`, "
        "it is bf16 if the training's precision is.",
    )
    deterministic: bool = Field(
        default=False, description="Use torch's repeatable kernels, for exact resumes on a GPU."
    )
    compile: bool = Field(
        default=False, description="Run the steps and their sampling through `torch.compile`."
    )
    track_samples: bool | None = Field(
        default=None,
        description="Send validation's example photos and captions to mlflow. By default, only "
        "to a store on this machine.",
    )
    report_split: str = Field(
        default="val", description="The split that is scored when training ends."
    )

    @model_validator(mode="after")
    def _can_compile(self) -> Self:
        for key in ("activation_checkpointing", "deterministic"):
            if self.compile and getattr(self, key):
                raise ValueError(f"compile does not go with {key}; switch one of them off")
        return self


class Recipe(Section):
    version: int = Field(default=1, description="The version of the recipe format.")
    seed: int = Field(
        default=0,
        description="The seed of the initial weights, the order of samples and the dropout.",
    )
    tokenizer: TokenizerSettings = TokenizerSettings()
    model: ModelSection = ModelSection()
    pretrained: PretrainedSettings | None = None
    bridge: BridgeSettings = BridgeSettings()
    data: DataSettings = DataSettings()
    decoding: DecodingSettings = DecodingSettings()
    running: RunningSettings = RunningSettings()
    stages: list[Stage] = Field(min_length=1)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [stage.name for stage in self.stages]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two stages are named '{twice[0]}'; rename one")
        return self

    @model_validator(mode="after")
    def _constraints_have_text_encoders(self) -> Self:
        for number, stage in enumerate(self.stages):
            wanted = stage.text_encoder
            if wanted and not self.text_stages(number):
                named = "" if wanted is True else f"named {wanted} "
                raise ValueError(
                    f"the constraint of stage '{stage.name}' has no text encoder; put a stage "
                    f"{named}that reconstructs or paraphrases first"
                )
        return self

    @model_validator(mode="after")
    def _bridge_stands_alone(self) -> Self:
        if self.has_bridge and (self.pretrained or any(s.text_encoder for s in self.stages)):
            raise ValueError(
                "the bridge task goes with neither a pretrained model nor the constraint; leave "
                "one of them out"
            )
        return self

    @property
    def has_bridge(self) -> bool:
        return any(task.reads_vectors for stage in self.stages for task in stage.tasks.classes())

    @property
    def trains_on_data(self) -> bool:
        """Whether it learns from --data. A bridge alone only validates on that."""
        tasks = [task for stage in self.stages for task in stage.tasks.chosen().values()]
        return not (self.has_bridge and all(getattr(t, "corpus", "") == "text" for t in tasks))

    @property
    def teaches_words(self) -> bool:
        """Whether any task learns from the data's own sentences."""
        return not all(task.generates for stage in self.stages for task in stage.tasks.classes())

    def text_stages(self, number: int) -> list[str]:
        """Name the earlier stages that could give a stage the text encoder that it needs."""
        return [
            stage.name
            for stage in self.stages[:number]
            if not all(task.reads_pictures for task in stage.tasks.classes())
            and self.stages[number].text_encoder in (True, stage.name)
        ]
