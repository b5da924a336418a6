"""Self-critical training: sample without gradient, then score the samples in one pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.format.records import Sample
from paracap.trainer.decoding.rules import Rules
from paracap.trainer.decoding.sampling import greedy, sample
from paracap.trainer.metrics.reward import Frequencies, hashed_words, reward
from paracap.trainer.models.kernels.softmax import Bans
from paracap.trainer.models.protocols import Decoder
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.packing import Targets, Vectors, to_device
from paracap.trainer.recipes.schema import SelfCriticalSettings
from paracap.trainer.tasks.base import IMAGE_PARTS, Batch, TaskContext, pack_pictures
from paracap.trainer.text.tokenizer import BOS, EOS

Drafts = list[list[list[int]]]  # For each image, its captions' tokens.


@dataclass(frozen=True)
class SelfCriticalBatch(Batch):
    source: Vectors
    references: list[list[str]]


@contextmanager
def _without_dropout(decoder: Decoder) -> Iterator[None]:
    was_training = decoder.training
    decoder.train(False)
    try:
        yield
    finally:
        decoder.train(was_training)


class SelfCriticalTask:
    name = "self_critical"
    terms: tuple[str, ...] = (name, "reward", "sample_length")
    parts = IMAGE_PARTS
    reads_pictures = True
    generates = True

    def __init__(self, settings: SelfCriticalSettings, material: TaskContext) -> None:
        self.settings, self.material = settings, material
        self.rules = Rules(material.max_length)

    @cached_property
    def frequencies(self) -> Frequencies:
        return Frequencies.of(self.material.captions())

    def factors(self, epoch: float) -> dict[str, float]:
        return {self.name: self.settings.weight_at(epoch)}

    def prepare(self, samples: Sequence[Sample], seed: int) -> SelfCriticalBatch:
        counts = dict.fromkeys(self.terms, float(len(samples) * self.settings.samples))
        source = pack_pictures(samples, self.material.feature_size)
        return SelfCriticalBatch(counts, 0, source, [image.captions for image in samples])

    def losses(self, model: JointModel, batch: Any, whole: JointModel) -> dict[str, Tensor]:
        # Samples must come from the distribution that is differentiated: one encoding for both
        # passes, no dropout in the decoder, and the same bans.
        memory = model.encode(batch.source)
        with _without_dropout(whole.decoder), _without_dropout(model.decoder):
            drafts = self.draft(whole.decoder, memory)
            rewards = self.rewards(drafts, batch.references)
            samples = [captions[: self.settings.samples] for captions in drafts]
            loss = self.policy_loss(model.decoder, memory, samples, self.advantages(rewards))
        length = sum(map(len, chain(*samples))) if batch.references else 0
        return {
            self.name: loss,
            "reward": loss.new_full((), rewards[:, : self.settings.samples].sum().item()),
            "sample_length": loss.new_full((), length),
        }

    @torch.no_grad()
    def draft(self, decoder: Decoder, memory: Vectors) -> Drafts:
        """Each image's samples, and after them its greedy caption if that is the baseline."""
        steps = self.rules.max_length + 1
        found = sample(decoder.start(memory, steps), self.rules, self.settings.samples, 1.0, None)
        if self.settings.baseline == "greedy":
            likeliest = greedy(decoder.start(memory, steps), self.rules)
            found = [samples + best for samples, best in zip(found, likeliest, strict=True)]
        return [[hypothesis.tokens for hypothesis in captions] for captions in found]

    def rewards(self, drafts: Drafts, references: Sequence[Sequence[str]]) -> Tensor:
        """[images, drafts], on the host. Words count, not tokens; references are raw and whole."""
        if not references:
            return torch.zeros(len(drafts), len(drafts[0]))
        decode, limit = self.material.tokenizer.decode, self.rules.max_length
        made = [[hashed_words(decode(ids), len(ids) < limit) for ids in some] for some in drafts]
        true = [[hashed_words(text) for text in texts] for texts in references]
        return torch.from_numpy(
            reward(made, true, self.frequencies, self.settings.bleu_weight)
        ).float()

    def advantages(self, rewards: Tensor) -> Tensor:
        if self.settings.baseline == "greedy":
            return rewards[:, :-1] - rewards[:, -1:]
        return rewards - (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)

    def policy_loss(
        self, decoder: Decoder, memory: Vectors, samples: Drafts, advantages: Tensor
    ) -> Tensor:
        """The sum of -advantage * log-probability. An end that the limit forced was no choice."""
        device, targets = memory.values.device, Targets.of(samples, BOS, EOS)
        positions = targets.inputs.positions
        weights = advantages.flatten().repeat_interleave(torch.tensor(targets.lengths))
        weights = to_device(weights * (positions < self.rules.max_length), device)
        bans = to_device(Bans(self.rules.banned, EOS, positions == 0), device)
        return decoder(memory, to_device(targets, device), weights, 0.0, bans)
