"""Captioning with the image-to-text constraint (Wen et al., eq. 13)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.format.records import Sample
from paracap.trainer.models.shared.alignment import (
    Subsets,
    align,
    distance_loss,
    partial_order_loss,
)
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.packing import Targets, Vectors
from paracap.trainer.recipes.schema import CaptionSettings
from paracap.trainer.tasks.base import TaskContext
from paracap.trainer.tasks.caption import CaptionTask
from paracap.trainer.tasks.likelihood import LikelihoodBatch
from paracap.trainer.tasks.subsets import draw_subsets
from paracap.trainer.tasks.tf_idf import TfIdf


@dataclass(frozen=True)
class ConstraintBatch(LikelihoodBatch):
    word_weights: Tensor  # [target tokens]: TF-IDF times the sentence's weight; 0 at the end mark.
    subsets: Subsets


@torch.no_grad()
def encode_targets(text_encoder: JointModel, targets: Targets) -> Tensor:
    """[target tokens, width]. The targets end with EOS, just as the encoder's sentences do."""
    return text_encoder.encode(replace(targets.inputs, tokens=targets.outputs)).values


class ConstrainedCaptionTask(CaptionTask):
    """Both losses are sums over a sentence, with the cross-entropy's weights and count."""

    def __init__(self, settings: CaptionSettings, material: TaskContext) -> None:
        super().__init__(settings, material)
        assert settings.constraint is not None
        self.constraint = settings.constraint
        self.terms = (self.name, "distance", "partial_order")

    @cached_property
    def text_encoder(self) -> JointModel:
        assert self.material.text_encoder is not None
        return self.material.text_encoder().eval().requires_grad_(False)

    @cached_property
    def _tf_idf(self) -> TfIdf:
        return TfIdf(self.material.captions(), self.material.tokenizer)

    def factors(self, epoch: float) -> dict[str, float]:
        wanted, weight = self.constraint, self.settings.weight_at(epoch)
        alpha = wanted.alpha * weight
        return {
            self.name: weight,
            "distance": alpha * (wanted.distance and epoch >= wanted.distance_from_epoch),
            "partial_order": alpha
            * (wanted.partial_order and epoch >= wanted.partial_order_from_epoch),
        }

    def prepare(self, samples: Sequence[Sample], seed: int) -> ConstraintBatch:
        return self.add_constraint(super().prepare(samples, seed), samples, seed)

    def add_constraint(
        self, batch: LikelihoodBatch, samples: Sequence[Sample], seed: int
    ) -> ConstraintBatch:
        tf_idf, seeds = [], []
        for sample in samples:
            for number, text in enumerate(sample.captions):
                tf_idf += [*self._tf_idf.weights(text, self.material.max_tokens), 0.0]
                seeds.append(derive_seed(seed, sample.id, number))
        sizes = (self.constraint.subsets, self.constraint.largest_subset)
        subsets = draw_subsets(batch.targets.lengths, seeds or [0], batch.token_weights, *sizes)
        word_weights = torch.tensor(tf_idf or [0.0]) * batch.token_weights
        return ConstraintBatch(**vars(batch), word_weights=word_weights, subsets=subsets)

    def losses(self, model: JointModel, batch: Any, whole: JointModel) -> dict[str, Tensor]:
        memory, words = model.encode(batch.source), encode_targets(self.text_encoder, batch.targets)
        return {
            self.name: self.cross_entropy(model, memory, batch),
            **self.constraint_losses(words, memory, batch),
        }

    def constraint_losses(
        self, words: Tensor, memory: Vectors, batch: ConstraintBatch
    ) -> dict[str, Tensor]:
        wanted, shape = self.constraint, self.text_encoder.shape
        scale = wanted.factor(shape.width, shape.heads)
        with torch.autocast("cuda" if words.is_cuda else "cpu", enabled=False):
            alignment = align(words, batch.targets.by_source, memory, shape.heads, scale)
            hinge = wanted.penalty == "hinge"
            return {
                "distance": distance_loss(words, alignment, batch.word_weights),
                "partial_order": partial_order_loss(alignment, batch.subsets, wanted.margin, hinge),
            }
