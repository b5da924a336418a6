"""Teacher-forced cross-entropy, which the caption and paraphrase tasks share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from data_shards.records import Sample
from data_shards.tokenizers.base import BOS, EOS, Tokenizer
from trainer.models.joint import JointModel
from trainer.models.packing import Sentences, Targets, Vectors
from trainer.recipes.schema import TaskSettings
from trainer.tasks.base import Batch


class LikelihoodTask:
    name: str

    def __init__(
        self, settings: TaskSettings, tokenizer: Tokenizer, max_tokens: int | None
    ) -> None:
        self.settings, self.tokenizer, self.max_tokens = settings, tokenizer, max_tokens
        self.terms = {self.name: settings.weight}

    def sentences_of(self, sample: Sample) -> list[list[int]]:
        return [self.tokenizer.encode(text)[: self.max_tokens] for text in sample.captions]

    def batch(
        self,
        source: Sentences | Vectors,
        groups: Sequence[Sequence[Sequence[int]]],
        pairs: Sequence[int],
        samples: int,
    ) -> Batch:
        """`groups[i]` are source i's targets, and `pairs[i]` counts all pairs of its sample."""
        lengths = [sum(len(ids) + 1 for ids in group) for group in groups]
        by_source = self.settings.average == "source"
        weights = torch.tensor([1 / count if by_source else 1.0 for count in pairs])
        token_weights = weights.repeat_interleave(torch.tensor(lengths)) * bool(samples)
        tokens = sum(lengths) if samples else 0
        counts = {self.name: float(samples if by_source else tokens)}
        return Batch(source, Targets.of(groups, BOS, EOS), token_weights, counts, tokens)

    def losses(self, model: JointModel, batch: Batch) -> dict[str, Tensor]:
        memory, smoothing = model.encode(batch.source), self.settings.label_smoothing
        return {self.name: model.decoder(memory, batch.targets, batch.token_weights, smoothing)}
