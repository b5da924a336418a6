"""Captioning (Masumura et al., eq. 17): an image is encoded once for all its captions."""

from collections.abc import Sequence

from paracap.data_shards.format.records import Sample
from paracap.trainer.tasks.base import IMAGE_PARTS, pack_pictures
from paracap.trainer.tasks.likelihood import LikelihoodBatch, LikelihoodTask


class CaptionTask(LikelihoodTask):
    name = "caption"
    parts = IMAGE_PARTS
    reads_pictures = True

    def prepare(self, samples: Sequence[Sample], seed: int) -> LikelihoodBatch:
        source = pack_pictures(samples, self.material.feature_size)
        groups = [self.sentences_of(sample) for sample in samples]
        return self.batch(source, groups, [len(group) for group in groups], len(samples))
