"""Paraphrasing (Masumura et al., eq. 16): all K(K-1) ordered pairs, from K encodings."""

from collections.abc import Sequence

from paracap.data_shards.format.records import Sample
from paracap.trainer.models.shared.collator import pack_sentences
from paracap.trainer.tasks.likelihood import LikelihoodBatch, LikelihoodTask


class ParaphraseTask(LikelihoodTask):
    name = "paraphrase"

    def prepare(self, samples: Sequence[Sample], seed: int) -> LikelihoodBatch:
        sets = [self.sentences_of(sample) for sample in samples if len(sample.captions) > 1]
        source = pack_sentences([ids for members in sets for ids in members] or [[]])
        groups = [members[:k] + members[k + 1 :] for members in sets for k in range(len(members))]
        pairs = [len(members) * (len(members) - 1) for members in sets for _ in members]
        return self.batch(source, groups, pairs, len(sets))
