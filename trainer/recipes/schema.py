"""The keys of a recipe. docs/recipes.md lists them, and a test holds it to this file."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

VERSION = 1

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class TokenizerSettings(Section):
    kind: Literal["word", "unigram", "bpe"] = Field(
        default="word", description="Whole words, or sentencepiece."
    )
    min_count: Count = Field(default=1, description="`word`: rarer words become unknown.")
    size: Count = Field(
        default=4000, description="`unigram`, `bpe`: the most pieces, 256 bytes included."
    )
    lowercase: bool = Field(default=False, description="Lower-case all text.")
    strip_punctuation: bool = Field(default=False, description="Drop punctuation outside words.")


class ModelSettings(Section):
    width: Count = Field(default=256, description="Size of the hidden vectors.")
    heads: Count = Field(default=4, description="Attention heads; they must divide the width.")
    feed_forward: Count = Field(default=1024, description="Inner size of the feed-forward layers.")
    encoder_layers: Count = Field(default=2, description="Blocks of the shared encoder.")
    decoder_layers: Count = Field(default=2, description="Blocks of the shared decoder.")
    activation: Literal["gelu", "relu"] = Field(
        default="gelu", description="In the feed-forward layers."
    )
    dropout: Fraction = Field(
        default=0.1, description="Wherever `nn.Transformer` has it, and on inputs."
    )

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads ({self.heads})")
        return self


class DataSettings(Section):
    paired_images: Count | None = Field(
        default=None,
        description="Training images that keep their picture; the rest give only paraphrases. "
        "Without this and `paired_share`, every image serves both tasks.",
    )
    paired_share: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="The same, as a share of the training split. `paired_images` wins.",
    )
    captions_per_image: Count | None = Field(
        default=None, description="Captions that an image with a picture keeps: its first ones."
    )
    max_tokens: Count | None = Field(
        default=128,
        description="Longer sentences are cut for training, and counted. Never for scoring.",
    )


class DecodingSettings(Section):
    beam: Count = Field(default=3, description="The exported model's beam width; 1 is greedy.")
    length_penalty: Annotated[float, Field(ge=0)] = Field(
        default=1.0, description="Beams are ranked by log-probability / length to this power."
    )
    max_length: Count | None = Field(
        default=None,
        description="In tokens. By default, enough for 99.5% of the training sentences.",
    )


class TaskSettings(Section):
    batch: Count = Field(
        default=32,
        description="Images or paraphrase sets in a step, over all ranks, with all sentences.",
    )
    weight: Positive = Field(default=1.0, description="The task's factor in the stage's loss.")
    label_smoothing: Fraction = Field(
        default=0.1, description="Share of each target spread over all words."
    )
    average: Literal["token", "source"] = Field(
        default="token",
        description="A mean over tokens, or over sources as in Masumura's eq. 16 and 17.",
    )


class Tasks(Section):
    caption: TaskSettings | None = None
    paraphrase: TaskSettings | None = None

    def chosen(self) -> dict[str, TaskSettings]:
        return {name: settings for name, settings in self if settings is not None}


class OptimizerSettings(Section):
    name: Literal["radam", "adam", "adamw"] = Field(
        default="adamw", description="New in every stage."
    )
    learning_rate: Positive = Field(default=5e-4, description="The peak of the schedule.")
    beta1: Fraction = Field(default=0.9, description="Decay of the gradient's mean.")
    beta2: Fraction = Field(default=0.999, description="Decay of its square's mean.")
    epsilon: Positive = Field(default=1e-8, description="Added to the denominator.")
    weight_decay: Annotated[float, Field(ge=0)] = Field(
        default=0.0, description="On matrices only. Decoupled in `adamw`, an L2 term in the others."
    )
    clip: Positive | None = Field(default=1.0, description="Largest norm of the whole gradient.")


class ScheduleSettings(Section):
    name: Literal["constant", "noam", "cosine", "step"] = Field(
        default="constant",
        description="`noam` falls as 1/√step after the warm-up, `cosine` to zero.",
    )
    warmup_steps: Annotated[int, Field(ge=0)] = Field(
        default=0, description="A linear rise comes first."
    )
    decay: Annotated[float, Field(gt=0, le=1)] = Field(
        default=0.8, description="`step`: the factor."
    )
    decay_epochs: Count = Field(default=3, description="`step`: epochs between two decays.")

    @model_validator(mode="after")
    def _noam_warms_up(self) -> Self:
        if self.name == "noam" and not self.warmup_steps:
            raise ValueError("the noam schedule needs warmup_steps above 0")
        return self


class ValidationSettings(Section):
    monitor: Literal["loss", "CIDEr", "Bleu_4", "ROUGE_L"] = Field(
        default="loss",
        description="Chooses the stage's best weights. Scores need the caption task.",
    )
    patience: Count | None = Field(
        default=None, description="Stop after this many validations without a new best."
    )
    every_steps: Count | None = Field(default=None, description="By default, after every epoch.")
    images: Count | None = Field(default=5000, description="Validate on at most this many.")
    beam: Count = Field(default=1, description="Beam width of the validation captions.")


class Stage(Section):
    name: str = Field(pattern=r"^[A-Za-z][\w-]*$", description="Unique in the recipe.")
    tasks: Tasks
    transfer: Literal["none", "encoder", "decoder", "both"] = Field(
        default="both", description="What is kept of the previous stage's best weights."
    )
    epochs: Count = Field(default=10, description="Passes over the images, or else over the sets.")
    max_steps: Count | None = Field(default=None, description="End earlier, after this many steps.")
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    validation: ValidationSettings = ValidationSettings()

    @model_validator(mode="after")
    def _can_be_monitored(self) -> Self:
        if not self.tasks.chosen():
            raise ValueError("give the stage a task, such as tasks: {caption: {}}")
        if self.validation.monitor != "loss" and self.tasks.caption is None:
            raise ValueError(f"to monitor {self.validation.monitor}, add the caption task")
        return self


class RunningSettings(Section):
    """What changes no weight, and so may change when a run resumes."""

    log_every_steps: Count = Field(default=20, description="Steps to a line of `metrics.jsonl`.")
    save_every_minutes: Positive = Field(default=10.0, description="Also after every validation.")
    keep_checkpoints: Count = Field(default=2, description="The newest ones.")
    report_split: str = Field(
        default="val", description="The split that is scored when training ends."
    )


class Recipe(Section):
    version: int = Field(default=VERSION, description="Of the recipe format.")
    seed: int = Field(
        default=0, description="Fixes the weights, the order of samples and the dropout."
    )
    tokenizer: TokenizerSettings = TokenizerSettings()
    model: ModelSettings = ModelSettings()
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
