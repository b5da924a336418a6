"""A plug-in with a task and a decoder. The manual shows it, and the tests install it."""

import random

from paracap.data_shards.common.seeds import derive_seed
from paracap.trainer.models.shared.decoder import TransformerDecoder
from paracap.trainer.tasks.likelihood import LikelihoodTask


class UnshuffleTask(LikelihoodTask):
    """Restore a sentence whose words are shuffled."""

    name = ability = "unshuffle"

    def prepare(self, samples, seed):
        sentences = [self.sentences_of(sample)[0] for sample in samples]
        shuffled = [
            random.Random(derive_seed(seed, sample.id)).sample(ids, len(ids))
            for sample, ids in zip(samples, sentences, strict=True)
        ]
        targets = [[ids] for ids in sentences]
        sources = self.collator.sentences(shuffled)
        return self.batch(sources, targets, [1] * len(targets), len(samples))


class TiedDecoder(TransformerDecoder):
    """Share the embedding's weights with the output layer, and freeze the first self-attention."""

    def __init__(self, config, vocabulary_size):
        super().__init__(config, vocabulary_size)
        self.softmax.weight = self.embedding.tokens.weight
        self.blocks[0].attention.requires_grad_(False)
