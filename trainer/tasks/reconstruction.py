"""Caption reconstruction (Wen et al., eq. 12): each sentence is its own target."""

from collections.abc import Sequence

from paracap.data_shards.format.records import Sample
from paracap.trainer.models.shared.collator import pack_sentences
from paracap.trainer.tasks.likelihood import LikelihoodBatch, LikelihoodTask


class ReconstructionTask(LikelihoodTask):
    name = "reconstruction"

    def prepare(self, samples: Sequence[Sample], seed: int) -> LikelihoodBatch:
        sets = [self.sentences_of(sample) for sample in samples]
        sentences = [ids for members in sets for ids in members]
        pairs = [len(members) for members in sets for _ in members]
        source = pack_sentences(sentences or [[]])
        return self.batch(source, [[ids] for ids in sentences], pairs, len(sets))
