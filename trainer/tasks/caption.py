"""Captioning (Masumura et al., eq. 17): an image is encoded once for all its captions."""

from collections.abc import Sequence

import torch

from data_shards.records import Sample
from data_shards.tokenizers.base import Tokenizer
from trainer.models.packing import Layout, Vectors
from trainer.recipes.schema import TaskSettings
from trainer.tasks.base import Batch, pack_regions
from trainer.tasks.likelihood import LikelihoodTask


class CaptionTask(LikelihoodTask):
    name = "caption"
    parts: tuple[str, ...] = ("image_embedding", "encoder", "decoder")
    reads_pictures = True

    def __init__(
        self,
        settings: TaskSettings,
        tokenizer: Tokenizer,
        max_tokens: int | None,
        feature_size: int,
    ) -> None:
        super().__init__(settings, tokenizer, max_tokens)
        self._blank = Vectors(torch.zeros(1, feature_size), Layout(1, 1))

    def prepare(self, samples: Sequence[Sample]) -> Batch:
        if not samples:
            return self.batch(self._blank, [[[]]], [1], 0)
        source = pack_regions([sample.regions for sample in samples if sample.regions])
        groups = [self.sentences_of(sample) for sample in samples]
        return self.batch(source, groups, [len(group) for group in groups], len(samples))
