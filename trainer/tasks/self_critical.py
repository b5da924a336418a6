"""Self-critical training: sample without gradient, then score the samples in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.extractors.judge import (
    Judge,
    Vectors,
    image_text_score,
    own_judge,
    picture_vectors,
)
from paracap.data_shards.format.records import Identity, Sample
from paracap.trainer.decoding.lockstep import search_in_step
from paracap.trainer.decoding.rules import Hypothesis, Rules
from paracap.trainer.decoding.sampling import log_probabilities, sample
from paracap.trainer.metrics.cider import DocumentFrequencies
from paracap.trainer.metrics.reward import hashed_words, reward, training_frequencies
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.protocols import Bans, Encoded, Model, Sources
from paracap.trainer.settings import Count, NotNegative
from paracap.trainer.tasks.base import CAPTION_SCORES, Batch, Task, TaskContext
from paracap.trainer.tasks.settings import TaskSettings

Drafts = list[list[list[int]]]  # For each image, its captions' tokens.


class SelfCriticalSettings(TaskSettings):
    samples: Count = Field(
        default=5, description="The number of captions to sample for each image."
    )
    baseline: Literal["leave_one_out", "greedy"] = Field(
        default="leave_one_out",
        description="Subtract the mean reward of the other samples, or the greedy caption's.",
    )
    bleu_weight: NotNegative = Field(
        default=0.0, description="The reward is CIDEr-D plus this times BLEU-4."
    )
    reference_weight: NotNegative = Field(
        default=0.0,
        description="The loss gains this times the negative log-probability of one of the image's "
        "own captions, which keeps rare words in use.",
    )
    image_text_weight: NotNegative = Field(
        default=0.0,
        description="The reward gains this times the image-text score of the extractor, which must "
        "be a SigLIP. Its text tower reads every sample, which is slow.",
    )
    kl_weight: NotNegative = Field(
        default=0.0,
        description="The reward loses this times the log-ratio of a sample's probability to that "
        "under the stage's first weights, which holds the model near them.",
    )

    @model_validator(mode="after")
    def _has_others(self) -> Self:
        if self.baseline == "leave_one_out" and self.samples < 2:
            raise ValueError(
                "leave_one_out needs 2 samples or more; raise samples, or take baseline greedy"
            )
        return self

    @property
    def counts_words(self) -> bool:
        return True


@dataclass(frozen=True)
class SelfCriticalBatch(Batch):
    source: Sources
    references: list[list[str]]
    pictures: Vectors | None  # The judge's, if it gives a reward.
    taught: list[list[int]]  # The tokens of one reference of each image, with `reference_weight`.


def _check_judge(extractor: Identity | None) -> None:
    """Load the judge once while planning, so that no fault waits for the stage's first step."""
    if not (extractor and (name := own_judge(extractor))):
        raise UserError(
            "image_text_weight needs shards whose features come from a SigLIP, as the default "
            "extractor's do. Set it to 0."
        )
    if not Judge(name, "cpu").has_made(extractor):
        raise UserError(f"{name} has changed since it made the shards. Put the original back.")


class SelfCriticalTask(Task):
    name = "self_critical"
    settings_class = SelfCriticalSettings
    reads_pictures = generates = True
    ability = "caption"
    scores = CAPTION_SCORES
    headline = ("reward", "Bleu_4", "CIDEr")
    settings: SelfCriticalSettings

    def __init__(self, settings: SelfCriticalSettings, context: TaskContext) -> None:
        super().__init__(settings, context)
        self.terms += ("reward", "sample_length")
        self.rules = Rules.of(self.tokenizer, context.max_length)
        self._mean_length = context.max_length / 2  # Of the latest samples.
        self._judges: dict[str, Judge] = {}  # By device.
        self.terms += ("image_text",) * bool(settings.image_text_weight)
        self.terms += ("kl",) * bool(settings.kl_weight)
        if settings.image_text_weight:
            _check_judge(context.extractor)
        if settings.kl_weight and not context.starting_model:
            raise UserError(
                "kl_weight holds a model near its start, and this stage starts from none. Give "
                "--from or an earlier stage, with transfer: both."
            )

    def judge_weights(self) -> str | None:
        extractor = self.context.extractor
        return extractor["weights"] if extractor and self.settings.image_text_weight else None

    @cached_property
    def starting_model(self) -> Model:
        assert self.context.starting_model
        model = self.context.starting_model()
        if len(model.spec.collator.tokenizer) != len(self.tokenizer):
            raise UserError(
                "kl_weight needs a start that knows all the words. Put a caption stage first."
            )
        return model

    def release(self) -> None:
        super().release()
        self._judges.clear()

    @cached_property
    def frequencies(self) -> DocumentFrequencies:
        return training_frequencies(self.context.captions())

    def prepare(self, samples: Sequence[Sample], seed: int) -> SelfCriticalBatch:
        counts = dict.fromkeys(self.terms, float(len(samples) * self.settings.samples))
        references = [image.captions for image in samples]
        regions = [one.regions for one in samples if one.regions]
        vectors = picture_vectors(regions) if regions and self.settings.image_text_weight else None
        taught = [
            self._one_reference(one, seed) for one in samples if self.settings.reference_weight
        ]
        return SelfCriticalBatch(counts, 0, self.pictures_of(samples), references, vectors, taught)

    def _one_reference(self, image: Sample, seed: int) -> list[int]:
        """Draw one of the captions, without the tokens that a sample could not hold."""
        text = image.captions[derive_seed(seed, image.id) % len(image.captions)]
        allowed = [one for one in self.tokenizer.encode(text) if one not in self.rules.banned]
        return allowed[: self.rules.max_length]

    def losses(self, model: Model, batch: Any) -> dict[str, Tensor]:
        # Samples must come from the distribution that is differentiated: one encoding for both
        # passes, no dropout in the decoder, and the same bans.
        encoded = model.encode(batch.source)
        with model.decoding_without_dropout():
            found, count = self.draft(model, encoded), self.settings.samples
            drafts = [[one.tokens for one in image] for image in found]
            rewards = self.rewards(drafts, batch.references)
            measures, mixed = {"reward": rewards}, rewards
            if self.settings.image_text_weight:
                measures["image_text"] = self.image_text_scores(drafts, batch, model.device)
                mixed = mixed + self.settings.image_text_weight * measures["image_text"]
            if self.settings.kl_weight:
                measures["kl"] = self.log_ratios(found, batch)
                mixed = mixed - self.settings.kl_weight * measures["kl"]
            samples = [captions[:count] for captions in drafts]
            scored = self.with_references(samples, self.advantages(mixed), batch.taught)
            loss = self.policy_loss(model, batch.source, encoded, *scored)
        length = sum(map(len, chain(*samples))) if batch.references else 0
        self._mean_length = length / (batch.counts[self.name] or 1)
        sums = {name: values[:, :count].sum().item() for name, values in measures.items()}
        sums["sample_length"] = length
        return {self.name: loss} | {name: loss.new_full((), sums[name]) for name in sums}

    def image_text_scores(self, drafts: Drafts, batch: Any, device: torch.device) -> Tensor:
        """Return [images, drafts], on the host."""
        if batch.pictures is None:
            return torch.zeros(len(drafts), len(drafts[0]))
        assert self.context.extractor
        if str(device) not in self._judges:
            with torch.random.fork_rng(devices=[]):
                self._judges[str(device)] = Judge(self.context.extractor["name"], str(device))
        texts = [self.tokenizer.decode(ids) for ids in chain(*drafts)]
        pictures = batch.pictures.repeat(len(drafts[0]), 0)
        scores = image_text_score(self._judges[str(device)].cosines(texts, pictures))
        return torch.from_numpy(scores).view(len(drafts), -1)

    @torch.no_grad()
    def log_ratios(self, found: list[list[Hypothesis]], batch: Any) -> Tensor:
        """Return [images, drafts], on the host. Their mean over samples estimates the KL."""
        start, drafts = self.starting_model, [[one.tokens for one in image] for image in found]
        state = start.start(start.encode(batch.source), self.rules.max_length + 1)
        follow = partial(log_probabilities, rules=self.rules, sentences=drafts)
        then = search_in_step(follow, state, start.any_rank).cpu()
        now = torch.tensor([[one.log_probability for one in image] for image in found])
        return (now - then) * bool(batch.references)

    def operations(self, model: Model, batch: Any) -> float:
        """Sampling adds a forward pass to training's three products."""
        tokens = batch.counts[self.name] * (self._mean_length + 1)
        taught = sum(len(ids) + 1 for ids in batch.taught)  # These are not sampled.
        return 4 / 3 * model.operations(batch.source, tokens + 3 / 4 * taught)

    @torch.no_grad()
    def draft(self, model: Model, encoded: Encoded) -> list[list[Hypothesis]]:
        """Sample each image's captions, and add its greedy caption if that is the baseline."""
        rules, count = self.rules, self.settings.samples
        search = partial(
            sample,
            rules=rules,
            count=count,
            temperature=1.0,
            generator=None,
            with_greedy=self.settings.baseline == "greedy",
        )
        return search_in_step(search, model.start(encoded, rules.max_length + 1), model.any_rank)

    def rewards(self, drafts: Drafts, references: Sequence[Sequence[str]]) -> Tensor:
        """Return [images, drafts], on the host. The reward is on decoded words, not on tokens."""
        if not references:
            return torch.zeros(len(drafts), len(drafts[0]))
        decode, limit = self.tokenizer.decode, self.rules.max_length
        made = [[hashed_words(decode(ids), len(ids) < limit) for ids in some] for some in drafts]
        true = [[hashed_words(text) for text in texts] for texts in references]
        return torch.from_numpy(
            reward(made, true, self.frequencies, self.settings.bleu_weight)
        ).float()

    def advantages(self, rewards: Tensor) -> Tensor:
        if self.settings.baseline == "greedy":
            return rewards[:, :-1] - rewards[:, -1:]
        return rewards - (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)

    def with_references(
        self, samples: Drafts, advantages: Tensor, taught: list[list[int]]
    ) -> tuple[Drafts, Tensor]:
        """A reference is one more sample, with a fixed advantage. An empty one has none."""
        if not taught:
            return samples, advantages
        fixed = self.settings.reference_weight * self.settings.samples  # The loss is their mean.
        added = torch.tensor([[fixed * bool(ids)] for ids in taught])
        joined = [[*some, ids or some[0]] for some, ids in zip(samples, taught, strict=True)]
        return joined, torch.cat([advantages, added], 1)

    def policy_loss(
        self, model: Model, sources: Sources, encoded: Encoded, samples: Drafts, advantages: Tensor
    ) -> Tensor:
        """Sum -advantage * log-probability. An end that the length limit forced does not count."""
        device, targets = model.device, self.collator.targets(sources, samples)
        positions = torch.from_numpy(np.concatenate(list(map(np.arange, targets.lengths))))
        weights = advantages.flatten().repeat_interleave(torch.tensor(targets.lengths))
        weights = to_device(weights * (positions < self.rules.max_length), device)
        bans = to_device(Bans(self.rules.banned, self.rules.end_id, positions == 0), device)
        return model.loss(encoded, to_device(targets, device), weights, 0.0, bans)
