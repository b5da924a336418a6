"""Caption reconstruction (Wen et al., eq. 12): each sentence is its own target."""

from collections.abc import Sequence

from paracap.data_shards.format.records import Sample
from paracap.trainer.metrics.scoring import score_captions
from paracap.trainer.tasks.base import EXAMPLES_SHOWN, Example, Validation, Validator
from paracap.trainer.tasks.likelihood import LikelihoodBatch, LikelihoodTask


class ReconstructionTask(LikelihoodTask):
    name = ability = "reconstruction"
    scores = headline = ("reconstruction",)

    def prepare(self, samples: Sequence[Sample], seed: int) -> LikelihoodBatch:
        sets = [self.sentences_of(sample) for sample in samples]
        sentences = [ids for members in sets for ids in members]
        pairs = [len(members) for members in sets for _ in members]
        source = self.collator.sentences(sentences)
        return self.batch(source, [[ids] for ids in sentences], pairs, len(sets))

    def validate(self, validator: Validator) -> Validation:
        """Score BLEU-4 against the input as the model saw it: cut, and with its unknown words."""
        samples = validator.samples()
        texts = [text for sample in samples for text in sample.captions]
        inputs = [ids for sample in samples for ids in self.sentences_of(sample)]
        made = validator.rewrite(inputs, allow_unknown=True)
        seen = list(map(self.tokenizer.decode, inputs))
        scores = score_captions(made, [[text] for text in seen])
        examples = list(map(Example, texts[:EXAMPLES_SHOWN], made, seen))
        return Validation({self.name: scores.values["Bleu_4"]}, examples)
