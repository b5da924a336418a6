"""Paraphrasing (Masumura et al., eq. 16): all K(K-1) ordered pairs, from K encodings."""

import random
from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.format.records import Sample
from paracap.trainer.tasks.base import EXAMPLES_SHOWN, Example, Validation, Validator
from paracap.trainer.tasks.likelihood import LikelihoodBatch, LikelihoodTask
from paracap.trainer.tasks.settings import TextSettings


class ParaphraseSettings(TextSettings):
    largest_set: int = Field(
        default=16,
        ge=2,
        description="A step draws this many sentences from a larger set, since pairs grow with "
        "the square of its size.",
    )


class ParaphraseTask(LikelihoodTask):
    name = ability = "paraphrase"
    settings_class = ParaphraseSettings
    needs_pairs = True
    export_folder = "paraphraser"
    settings: ParaphraseSettings

    def prepare(self, samples: Sequence[Sample], seed: int) -> LikelihoodBatch:
        sets = [self._members(sample, seed) for sample in samples if len(sample.captions) > 1]
        source = self.collator.sentences([ids for members in sets for ids in members])
        groups = [members[:k] + members[k + 1 :] for members in sets for k in range(len(members))]
        pairs = [len(members) * (len(members) - 1) for members in sets for _ in members]
        return self.batch(source, groups, pairs, len(sets))

    def _members(self, sample: Sample, seed: int) -> list[list[int]]:
        """Encode a set, or a random subset of a large one that does not depend on the batch."""
        if len(sample.captions) > (most := self.settings.largest_set):
            chance = random.Random(derive_seed(seed, sample.id))
            sample = replace(sample, captions=chance.sample(sample.captions, most))
        return self.sentences_of(sample)

    def validate(self, validator: Validator) -> Validation:
        sets = [sample.captions for sample in validator.samples(EXAMPLES_SHOWN)]
        made = validator.rewrite([self.tokenizer.encode(members[0]) for members in sets])
        rows = zip(sets, made, strict=True)
        return Validation(examples=[Example(one[0], text, one[-1]) for one, text in rows])
