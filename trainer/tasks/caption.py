"""Captioning (Masumura et al., eq. 17): an image is encoded once for all its captions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import Tensor

from paracap.data_shards.format.records import Sample
from paracap.trainer.models.protocols import Model
from paracap.trainer.tasks.base import CAPTION_SCORES, TaskContext
from paracap.trainer.tasks.constraint import Constraint, ConstraintSettings
from paracap.trainer.tasks.likelihood import LikelihoodBatch, LikelihoodTask
from paracap.trainer.tasks.settings import LikelihoodSettings


class CaptionSettings(LikelihoodSettings):
    constraint: ConstraintSettings | None = None

    @property
    def counts_words(self) -> bool:
        return self.constraint is not None

    @property
    def text_encoder(self) -> str | bool:
        return self.constraint is not None and (self.constraint.text_encoder or True)


class CaptionTask(LikelihoodTask):
    name = ability = "caption"
    settings_class = CaptionSettings
    reads_pictures = True
    scores = CAPTION_SCORES
    headline = ("Bleu_4", "CIDEr")
    settings: CaptionSettings

    def __init__(self, settings: CaptionSettings, context: TaskContext) -> None:
        super().__init__(settings, context)
        if self.constraint:
            self.terms += self.constraint.terms

    @cached_property
    def constraint(self) -> Constraint | None:
        wanted = self.settings.constraint
        return Constraint(wanted, self.context) if wanted else None

    def alignment_scale(self) -> float | None:
        return self.constraint.scale if self.constraint else None

    def factors(self, epoch: float) -> dict[str, float]:
        weight = self.settings.weight_at(epoch)
        others = self.constraint.factors(epoch, weight) if self.constraint else {}
        return {self.name: weight, **others}

    def prepare(self, samples: Sequence[Sample], seed: int) -> LikelihoodBatch:
        groups = [self.sentences_of(sample) for sample in samples]
        batch = self.batch(self.pictures_of(samples), groups, list(map(len, groups)), len(samples))
        return self.constraint.extend(batch, samples, seed) if self.constraint else batch

    def losses(self, model: Model, batch: Any) -> dict[str, Tensor]:
        encoded = model.encode(batch.source)
        sums = {self.name: self.cross_entropy(model, encoded, batch)}
        if self.constraint:
            words = self.constraint.encode_words(batch.targets)
            sums |= self.constraint.losses(words, encoded, batch)
        return sums
