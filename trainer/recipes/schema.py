"""The keys of a recipe. docs/recipes.md lists them, and a test holds it to this file."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from paracap.trainer.settings import MOST_BEAMS, MOST_LENGTH, MOST_LENGTH_PENALTY

VERSION = 1

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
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
    decoder_layers: Count = Field(default=2, description="Blocks of the `transformer` decoder.")
    activation: Literal["gelu", "relu"] = Field(
        default="gelu", description="In the feed-forward layers."
    )
    dropout: Fraction = Field(
        default=0.1, description="Wherever `nn.Transformer` has it, and on inputs."
    )
    decoder: Literal["transformer", "att2in", "updown"] = Field(
        default="transformer", description="The kind of decoder."
    )
    lstm_size: Count = Field(default=512, description="`att2in`, `updown`: units of each LSTM.")
    attention_size: Count = Field(
        default=512, description="`att2in`, `updown`: inner size of the attention."
    )
    lstm_dropout: Fraction = Field(
        default=0.5, description="`att2in`, `updown`: on the words and the output."
    )

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads ({self.heads})")
        return self


class DataSettings(Section):
    paired_images: Count | None = Field(
        default=None,
        description="Training images that keep their picture; only the rest serve the text tasks. "
        "Without this and `paired_share`, every image serves all tasks.",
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
        description="In tokens. By default, enough for 99.5% of the training sentences.",
    )


class TaskSettings(Section):
    batch: Count = Field(
        default=32, description="Images or sets of sentences in a step, over all ranks."
    )
    weight: Positive = Field(default=1.0, description="The task's factor in the stage's loss.")
    from_epoch: NotNegative = Field(
        default=0.0, description="Its loss is only logged until this many epochs have passed."
    )

    def weight_at(self, epoch: float) -> float:
        return self.weight if epoch >= self.from_epoch else 0.0


class LikelihoodSettings(TaskSettings):
    label_smoothing: Fraction = Field(
        default=0.1, description="Share of each target spread over all words."
    )
    average: Literal["token", "source"] = Field(
        default="token",
        description="A mean over tokens, or over sources as in Masumura's eq. 16 and 17.",
    )


class TextSettings(LikelihoodSettings):
    corpus: Literal["both", "captions", "text"] = Field(
        default="both", description="The captions of `--data`, the corpora of `--text`, or both."
    )
    only_with_text: bool = Field(
        default=False, description="Leave the task out unless `--text` is given."
    )


class ConstraintSettings(Section):
    text_encoder: str | None = Field(
        default=None,
        description="The stage whose encoder is frozen. By default, the last with a text task.",
    )
    alpha: Positive = Field(default=1.0, description="The factor of both losses.")
    scale: Literal["head", "width"] = Field(
        default="head", description="Similarities are divided by the square root of this size."
    )
    distance: bool = Field(
        default=True, description="Train on the distance loss. Off, it is only logged."
    )
    distance_from_epoch: NotNegative = Field(
        default=0.0, description="Switch it on after this many epochs."
    )
    partial_order: bool = Field(default=True, description="The same for the partial-order loss.")
    partial_order_from_epoch: NotNegative = Field(
        default=0.0, description="Switch it on after this many epochs."
    )
    penalty: Literal["hinge", "printed"] = Field(
        default="hinge",
        description="The form of Wen's eq. 10: `max(0, …)`, or `min(0, …)` as printed.",
    )
    margin: float = Field(default=0.0, description="The margin in that equation.")
    subsets: Count = Field(default=5, description="Random sets of words for each caption.")
    largest_subset: Annotated[int, Field(ge=2)] = Field(
        default=4, description="A set has from two to this many tokens."
    )

    def factor(self, width: int, heads: int) -> float:
        return (width // heads if self.scale == "head" else width) ** -0.5


class CaptionSettings(LikelihoodSettings):
    constraint: ConstraintSettings | None = None


class SelfCriticalSettings(TaskSettings):
    samples: Count = Field(default=5, description="Captions sampled for each image.")
    baseline: Literal["leave_one_out", "greedy"] = Field(
        default="leave_one_out",
        description="The mean reward of the image's other samples, or the greedy caption's.",
    )
    bleu_weight: NotNegative = Field(
        default=0.0, description="The reward is CIDEr-D plus this times BLEU-4."
    )

    @model_validator(mode="after")
    def _has_others(self) -> Self:
        if self.baseline == "leave_one_out" and self.samples < 2:
            raise ValueError(
                "leave_one_out needs 2 samples or more; raise samples, or take baseline greedy"
            )
        return self


class Tasks(Section):
    caption: CaptionSettings | None = None
    self_critical: SelfCriticalSettings | None = None
    paraphrase: TextSettings | None = None
    reconstruction: TextSettings | None = None

    def chosen(self) -> dict[str, TaskSettings]:
        return {name: settings for name, settings in self if settings is not None}

    @property
    def constraint(self) -> ConstraintSettings | None:
        return self.caption.constraint if self.caption else None


class OptimizerSettings(Section):
    name: Literal["radam", "adam", "adamw"] = Field(
        default="adamw", description="New in every stage."
    )
    learning_rate: Positive = Field(default=5e-4, description="The peak of the schedule.")
    beta1: Fraction = Field(default=0.9, description="Decay of the gradient's mean.")
    beta2: Fraction = Field(default=0.999, description="Decay of its square's mean.")
    epsilon: Positive = Field(default=1e-8, description="Added to the denominator.")
    weight_decay: NotNegative = Field(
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
    monitor: Literal["loss", "CIDEr", "Bleu_4", "ROUGE_L", "reconstruction"] = Field(
        default="loss",
        description="Chooses the stage's best weights. `reconstruction` is that task's BLEU-4.",
    )
    patience: Count | None = Field(
        default=None, description="Stop after this many validations without a new best."
    )
    every_steps: Count | None = Field(default=None, description="By default, after every epoch.")
    images: Count | None = Field(
        default=5000,
        description="Validate on at most this many samples of `--data`, and of each `--text`.",
    )
    beam: Count = Field(
        default=1, le=MOST_BEAMS, description="Beam width of the validation captions."
    )


class Stage(Section):
    name: str = Field(pattern=r"^[A-Za-z][\w-]*$", description="Unique in the recipe.")
    tasks: Tasks
    transfer: Literal["none", "encoder", "decoder", "both"] = Field(
        default="both", description="What is kept of the previous stage's best weights."
    )
    epochs: Count = Field(default=10, description="Passes over the images, or else over the sets.")
    min_steps: int = Field(
        default=0,
        ge=0,
        description="On small data, add epochs until there are so many steps. "
        "`patience` waits as long; `max_steps` does not.",
    )
    max_steps: Count | None = Field(default=None, description="End earlier, after this many steps.")
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    validation: ValidationSettings = ValidationSettings()

    @model_validator(mode="after")
    def _can_be_monitored(self) -> Self:
        if not self.tasks.chosen():
            raise ValueError("give the stage a task, such as tasks: {caption: {}}")
        monitor, tasks = self.validation.monitor, self.tasks
        if monitor == "loss" and list(tasks.chosen()) == ["self_critical"]:
            raise ValueError(
                "self_critical has no validation loss; set validation.monitor to CIDEr"
            )
        if monitor == "reconstruction" and not tasks.reconstruction:
            raise ValueError("to monitor reconstruction, add that task")
        if monitor not in ("loss", "reconstruction") and not (tasks.caption or tasks.self_critical):
            raise ValueError(f"to monitor {monitor}, add the caption task")
        return self


class RunningSettings(Section):
    """What is no part of the method, and so may change when a run resumes."""

    log_every_steps: Count = Field(default=20, description="Steps to a line of `metrics.jsonl`.")
    save_every_minutes: Positive = Field(default=10.0, description="Also after every validation.")
    keep_checkpoints: Annotated[int, Field(ge=2)] = Field(
        default=2, description="The newest ones; at least two, in case one is damaged."
    )
    hang_minutes: Annotated[float, Field(gt=0, le=25)] = Field(
        default=5.0, description="The job ends when no rank has moved for this long."
    )
    activation_checkpointing: bool = Field(
        default=False, description="Save memory: run each block again in the backward pass."
    )
    deterministic: bool = Field(
        default=False, description="Use torch's repeatable kernels, for exact resumes on a GPU."
    )
    compile: bool = Field(
        default=False, description="Run the steps and their sampling through `torch.compile`."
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
    version: int = Field(default=1, description="Of the recipe format.")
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

    @model_validator(mode="after")
    def _constraints_have_text_encoders(self) -> Self:
        for number, stage in enumerate(self.stages):
            if stage.tasks.constraint and not self.text_stages(number):
                named = stage.tasks.constraint.text_encoder
                raise ValueError(
                    f"the constraint of stage '{stage.name}' has no text encoder; put a stage "
                    f"{f'named {named} ' if named else ''}that reconstructs or paraphrases first"
                )
        return self

    def text_stages(self, number: int) -> list[str]:
        """The earlier stages that could give this stage's constraint its text encoder."""
        constraint = self.stages[number].tasks.constraint
        named = constraint.text_encoder if constraint else None
        return [
            stage.name
            for stage in self.stages[:number]
            if (stage.tasks.reconstruction or stage.tasks.paraphrase)
            and named in (None, stage.name)
        ]
