"""Teacher-forced cross-entropy, which captioning, paraphrasing and reconstruction share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from paracap.data_shards.format.records import Sample
from paracap.trainer.models.protocols import Encoded, Groups, Model, Sources, Targets
from paracap.trainer.tasks.base import Batch, Task
from paracap.trainer.tasks.settings import LikelihoodSettings, TaskSettings, TextSettings


@dataclass(frozen=True)
class LikelihoodBatch(Batch):
    source: Sources
    targets: Targets
    token_weights: Tensor  # [target tokens]


class LikelihoodTask(Task):
    settings_class: ClassVar[type[TaskSettings]] = TextSettings
    settings: LikelihoodSettings

    def sentences_of(self, sample: Sample) -> list[list[int]]:
        return [self.tokenizer.encode(text)[: self.context.max_tokens] for text in sample.captions]

    def batch(
        self, source: Sources, groups: Groups, pairs: Sequence[int], samples: int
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
        targets = self.collator.targets(source, groups)
        return LikelihoodBatch(counts, tokens, source, targets, token_weights)

    def cross_entropy(self, model: Model, encoded: Encoded, batch: LikelihoodBatch) -> Tensor:
        smoothing = self.settings.label_smoothing
        return model.loss(encoded, batch.targets, batch.token_weights, smoothing)

    def losses(self, model: Model, batch: Any) -> dict[str, Tensor]:
        return {self.name: self.cross_entropy(model, model.encode(batch.source), batch)}

    def operations(self, model: Model, batch: Any) -> float:
        return model.operations(batch.source, batch.tokens)
