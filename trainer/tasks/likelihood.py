"""Teacher-forced cross-entropy, which captioning, paraphrasing and reconstruction share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from paracap.data_shards.format.records import Sample
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.packing import Sentences, Targets, Vectors
from paracap.trainer.recipes.schema import LikelihoodSettings
from paracap.trainer.tasks.base import TEXT_PARTS, Batch, TaskContext
from paracap.trainer.text.tokenizer import BOS, EOS


@dataclass(frozen=True)
class LikelihoodBatch(Batch):
    source: Sentences | Vectors
    targets: Targets
    token_weights: Tensor  # [target tokens]


class LikelihoodTask:
    name: str
    parts = TEXT_PARTS
    reads_pictures = False
    generates = False

    def __init__(self, settings: LikelihoodSettings, material: TaskContext) -> None:
        self.settings, self.material = settings, material
        self.terms: tuple[str, ...] = (self.name,)

    def factors(self, epoch: float) -> dict[str, float]:
        return {self.name: self.settings.weight_at(epoch)}

    def sentences_of(self, sample: Sample) -> list[list[int]]:
        encode, limit = self.material.tokenizer.encode, self.material.max_tokens
        return [encode(text)[:limit] for text in sample.captions]

    def batch(
        self,
        source: Sentences | Vectors,
        groups: Sequence[Sequence[Sequence[int]]],
        pairs: Sequence[int],
        samples: int,
    ) -> LikelihoodBatch:
        """`groups[i]` are source i's targets, and `pairs[i]` counts all pairs of its sample."""
        if not samples:
            groups, pairs = [[[]]], [1]
        lengths = [sum(map(len, group)) + len(group) for group in groups]
        by_source = self.settings.average == "source"
        weights = np.array([1 / count if by_source else 1.0 for count in pairs], np.float32)
        token_weights = torch.from_numpy(weights.repeat(lengths) * bool(samples))
        tokens = sum(lengths) if samples else 0
        counts = dict.fromkeys(self.terms, float(samples if by_source else tokens))
        return LikelihoodBatch(counts, tokens, source, Targets.of(groups, BOS, EOS), token_weights)

    def cross_entropy(self, model: JointModel, memory: Vectors, batch: LikelihoodBatch) -> Tensor:
        smoothing = self.settings.label_smoothing
        return model.decoder(memory, batch.targets, batch.token_weights, smoothing)

    def losses(self, model: JointModel, batch: Any, whole: JointModel) -> dict[str, Tensor]:
        return {self.name: self.cross_entropy(model, model.encode(batch.source), batch)}
