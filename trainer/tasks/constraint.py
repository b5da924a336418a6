"""The image-to-text constraint (Wen et al., eq. 13), which the caption task can add."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, cast

import torch
from pydantic import Field
from torch import Tensor

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.format.records import Sample
from paracap.trainer.models.protocols import Model
from paracap.trainer.models.shared.alignment import (
    Subsets,
    align,
    distance_loss,
    partial_order_loss,
)
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.models.shared.packing import Targets, Vectors
from paracap.trainer.settings import Count, NotNegative, Positive, Section
from paracap.trainer.tasks.base import TaskContext
from paracap.trainer.tasks.likelihood import LikelihoodBatch
from paracap.trainer.tasks.subsets import draw_subsets
from paracap.trainer.tasks.tf_idf import TfIdf


class ConstraintSettings(Section):
    text_encoder: str | None = Field(
        default=None,
        description="The stage whose encoder is frozen. The default is the last with a text task.",
    )
    alpha: Positive = Field(
        default=1.0, description="The weight of both of the constraint's losses."
    )
    scale: Literal["head", "width"] = Field(
        default="head", description="Similarities are divided by the square root of this size."
    )
    distance: bool = Field(
        default=True, description="Train on the distance loss. If false, it is only logged."
    )
    distance_from_epoch: NotNegative = Field(
        default=0.0, description="Switch that loss on after this many epochs."
    )
    partial_order: bool = Field(
        default=True, description="Train on the partial-order loss. If false, it is only logged."
    )
    partial_order_from_epoch: NotNegative = Field(
        default=0.0, description="Switch that loss on after this many epochs."
    )
    penalty: Literal["hinge", "printed"] = Field(
        default="hinge",
        description="The form of Wen's eq. 10: `max(0, …)`, or `min(0, …)` as printed.",
    )
    margin: float = Field(default=0.0, description="The margin in that equation.")
    subsets: Count = Field(default=5, description="The number of random subsets of each caption.")
    largest_subset: Annotated[int, Field(ge=2)] = Field(
        default=4, description="A subset has from two to this many tokens."
    )


@dataclass(frozen=True)
class ConstraintBatch(LikelihoodBatch):
    targets: Targets
    word_weights: Tensor  # [target tokens]: TF-IDF times the sentence's weight; 0 at the end mark.
    subsets: Subsets


@torch.no_grad()
def encode_targets(text_encoder: Model, targets: Targets) -> Tensor:
    """Return [target tokens, width]. Targets have the end mark, as the encoder's sentences do."""
    return text_encoder.encode(replace(targets.inputs, tokens=targets.outputs)).values


class Constraint:
    """Both losses are sums over a sentence, with the cross-entropy's weights and count."""

    terms = ("distance", "partial_order")

    def __init__(self, settings: ConstraintSettings, context: TaskContext) -> None:
        self.settings, self._context = settings, context
        config = cast(JointSpec, context.spec).config
        self._heads = config.heads
        self.scale = (config.width // (config.heads if settings.scale == "head" else 1)) ** -0.5

    @cached_property
    def text_encoder(self) -> Model:
        assert self._context.text_encoder is not None
        return self._context.text_encoder().eval().requires_grad_(False)

    @cached_property
    def _tf_idf(self) -> TfIdf:
        return TfIdf(self._context.captions(), self._context.spec.collator.tokenizer)

    def factors(self, epoch: float, task_weight: float) -> dict[str, float]:
        wanted = self.settings
        switches = {
            "distance": wanted.distance and epoch >= wanted.distance_from_epoch,
            "partial_order": wanted.partial_order and epoch >= wanted.partial_order_from_epoch,
        }
        return {term: wanted.alpha * task_weight * is_on for term, is_on in switches.items()}

    def extend(
        self, batch: LikelihoodBatch, samples: Sequence[Sample], seed: int
    ) -> ConstraintBatch:
        """Add the words' weights and the random sets of words to a batch of captions."""
        tf_idf, seeds = [], []
        for sample in samples:
            for number, text in enumerate(sample.captions):
                tf_idf += [*self._tf_idf.weights(text, self._context.max_tokens), 0.0]
                seeds.append(derive_seed(seed, sample.id, number))
        sizes = (self.settings.subsets, self.settings.largest_subset)
        subsets = draw_subsets(batch.targets.lengths, seeds or [0], batch.token_weights, *sizes)
        word_weights = torch.tensor(tf_idf or [0.0]) * batch.token_weights
        return ConstraintBatch(**vars(batch), word_weights=word_weights, subsets=subsets)

    def encode_words(self, targets: Targets) -> Tensor:
        return encode_targets(self.text_encoder, targets)

    def losses(self, words: Tensor, memory: Vectors, batch: ConstraintBatch) -> dict[str, Tensor]:
        margin, hinge = self.settings.margin, self.settings.penalty == "hinge"
        with torch.autocast("cuda" if words.is_cuda else "cpu", enabled=False):
            alignment = align(words, batch.targets.by_source, memory, self._heads, self.scale)
            return {
                "distance": distance_loss(words, alignment, batch.word_weights),
                "partial_order": partial_order_loss(alignment, batch.subsets, margin, hinge),
            }
