"""A task turns samples into named loss sums and their counts. It knows nothing of ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor

from paracap.data_shards.format.records import Identity, Sample
from paracap.trainer.models.protocols import Model, ModelSpec, Sources
from paracap.trainer.tasks.settings import TaskSettings

EXAMPLES_SHOWN = 8
CAPTION_SCORES = ("CIDEr", "Bleu_4", "ROUGE_L")


@dataclass(frozen=True)
class Batch:
    counts: dict[str, float]  # What each sum is divided by, once added up over the step.
    tokens: int


@dataclass(frozen=True)
class TaskContext:
    """What a task is made from, beside its settings."""

    spec: ModelSpec
    max_tokens: int | None  # Of a training sentence.
    max_length: int  # Of a generated one.
    captions: Callable[[], Iterable[Sequence[str]]]  # Of each training image.
    text_encoder: Callable[[], Model] | None = None  # To be called once its stage has ended.
    starting_model: Callable[[], Model] | None = None  # A frozen copy of the stage's first weights.
    extractor: Identity | None = None


class Example(NamedTuple):
    source: str
    output: str
    reference: str


@dataclass(frozen=True)
class Validation:
    scores: dict[str, float] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)


class Validator(Protocol):
    """Runs the model on a task's validation split. Every rank gets the same results."""

    def score_captions(self) -> Validation:
        """Caption the pictures, and score the captions against their references."""

    def samples(self, most: int | None = None) -> list[Sample]:
        """Return the first samples, without their pictures."""

    def rewrite(self, sentences: Sequence[list[int]], allow_unknown: bool = False) -> list[str]:
        """Return what the model writes when it reads each of the sentences."""


class Task(ABC):
    name: ClassVar[str]  # Its key in a recipe, and the name of its main loss.
    settings_class: ClassVar[type[TaskSettings]]
    reads_pictures: ClassVar[bool] = False
    reads_vectors: ClassVar[bool] = False  # Those of sentences, which stand in for pictures.
    needs_pairs: ClassVar[bool] = False  # Whether a sample needs two sentences to be of use.
    # Whether it learns from the model's own output. Such a task has no validation loss, teaches
    # no new words, and can only improve an ability that the model already has.
    generates: ClassVar[bool] = False
    ability: ClassVar[str]  # What the model can do after it, such as "caption".
    scores: ClassVar[tuple[str, ...]] = ()  # Those of `validate` that a stage may monitor.
    headline: ClassVar[tuple[str, ...]] = ()  # The measures and scores that progress lines show.
    # If later stages undo the ability, the export keeps the last able model in this subfolder.
    export_folder: ClassVar[str | None] = None

    def __init__(self, settings: Any, context: TaskContext) -> None:
        self.settings, self.context = settings, context
        self.collator, self.tokenizer = context.spec.collator, context.spec.collator.tokenizer
        # The sums that `losses` returns: losses, and measures that are only logged.
        self.terms: tuple[str, ...] = (self.name,)
        # Exactly the parts of the model that get a gradient.
        self.parts = context.spec.trained_parts(self.reads_pictures)

    @property
    def reads_features(self) -> bool:
        return self.reads_pictures or self.reads_vectors

    def factors(self, epoch: float) -> dict[str, float]:
        """Return the factor of each loss at this point of the stage. A measure has no factor."""
        return {self.name: self.settings.weight_at(epoch)}

    @abstractmethod
    def prepare(self, samples: Sequence[Sample], seed: int) -> Batch:
        """Make a batch on the host. With no samples it weighs nothing, but runs the same parts."""

    @abstractmethod
    def losses(self, model: Model, batch: Any) -> dict[str, Tensor]:
        """Return the sum over the batch of each term."""

    def operations(self, model: Model, batch: Any) -> float:
        """Estimate the floating-point operations of training on a batch. 0 means unknown."""
        return 0.0

    def validate(self, validator: Validator) -> Validation:
        """Return the scores and examples that the task adds to its validation loss."""
        return validator.score_captions() if self.reads_pictures else Validation()

    def alignment_scale(self) -> float | None:
        """Return the scale by which the task aligns regions with a text encoder, if it does."""
        return None

    def judge_weights(self) -> str | None:
        """Return the hash of the SigLIP whose score rewards the model, if one does."""
        return None

    def release(self) -> None:
        """Forget what was loaded at its first use, such as a frozen encoder on the GPU."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)

    def pictures_of(self, samples: Sequence[Sample]) -> Sources:
        return self.collator.pictures([sample.regions for sample in samples if sample.regions])
