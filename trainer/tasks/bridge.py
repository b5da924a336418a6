"""Learning to caption from text: from a sentence's noisy vector, write its paraphrases."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.format.records import Sample
from paracap.trainer.settings import Count, NotNegative
from paracap.trainer.tasks.base import CAPTION_SCORES, TaskContext, Validation, Validator
from paracap.trainer.tasks.likelihood import LikelihoodBatch, LikelihoodTask
from paracap.trainer.tasks.settings import TextSettings


class BridgeTaskSettings(TextSettings):
    corpus: Literal["text"] = Field(
        default="text", description="The bridge reads only `--text`, which alone has vectors."
    )
    noise: NotNegative = Field(
        default=0.7, description="The expected length of the noise on a vector of length 1."
    )
    most_targets: Count = Field(
        default=15, description="A step draws this many paraphrases from a larger set."
    )


class BridgeTask(LikelihoodTask):
    name, ability = "bridge", "caption"
    settings_class = BridgeTaskSettings
    reads_vectors = True
    scores = CAPTION_SCORES
    headline = ("Bleu_4", "CIDEr")
    settings: BridgeTaskSettings

    def __init__(self, settings: BridgeTaskSettings, context: TaskContext) -> None:
        super().__init__(settings, context)
        as_for_pictures = context.spec.trained_parts(True)
        self.parts = tuple(part for part in as_for_pictures if part != "image_embedding")

    def prepare(self, samples: Sequence[Sample], seed: int) -> LikelihoodBatch:
        if samples and not samples[0].is_text:  # A validation on pairs.
            groups = list(map(self.sentences_of, samples))
            source = self.pictures_of(samples)
        else:
            collator: Any = self.collator
            vectors, noise = np.zeros((2, len(samples) or 1, collator.feature_size), np.float32)
            groups = []
            for row, sample in enumerate(samples):
                vectors[row], noise[row], targets = self._draw(sample, seed)
                groups.append(targets)
            source = collator.sentence_vectors(vectors, noise)
        return self.batch(source, groups, list(map(len, groups)), len(samples))

    def _draw(self, sample: Sample, seed: int) -> tuple[Any, Any, list[list[int]]]:
        """Choose a set's source, its noise and its targets. They do not depend on the batch."""
        assert sample.regions is not None
        chance, vectors = (
            np.random.default_rng(derive_seed(seed, sample.id)),
            sample.regions.features,
        )
        chosen, size = chance.integers(len(vectors)), vectors.shape[1]
        noise = chance.standard_normal(size) * self.settings.noise / size**0.5
        sentences = self.sentences_of(sample)
        others = [n for n in chance.permutation(len(sentences)) if n != chosen] or [chosen]
        return vectors[chosen], noise, [sentences[n] for n in others[: self.settings.most_targets]]

    def validate(self, validator: Validator) -> Validation:
        (first,) = validator.samples(1)
        return Validation() if first.is_text else validator.score_captions()
