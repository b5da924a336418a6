"""A task turns samples into named loss sums and their counts. It knows nothing of ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from data_shards.records import Regions, Sample
from data_shards.tokenizers.base import EOS
from trainer.models.joint import JointModel
from trainer.models.packing import Layout, Sentences, Targets, Vectors


@dataclass(frozen=True)
class Batch:
    source: Sentences | Vectors
    targets: Targets
    token_weights: Tensor  # [target tokens]
    counts: dict[str, float]  # What each term's sum is divided by, once added up over the step.
    tokens: int


class Task(Protocol):
    name: str
    terms: dict[str, float]  # Each loss that it returns, with its factor.
    parts: tuple[str, ...]  # The parts of the model that it trains.
    reads_pictures: bool

    def prepare(self, samples: Sequence[Sample]) -> Batch:
        """Work on the host. With no samples the batch weighs nothing, but runs the same parts."""

    def losses(self, model: JointModel, batch: Batch) -> dict[str, Tensor]: ...


def pack_regions(images: Sequence[Regions]) -> Vectors:
    features = np.concatenate([regions.features for regions in images])
    layout = Layout.of([len(regions.features) for regions in images])
    return Vectors(torch.from_numpy(features), layout)


def pack_sentences(sentences: Sequence[Sequence[int]]) -> Sentences:
    """As the encoder reads them: with EOS, so that none is empty."""
    return Sentences.of([[*ids, EOS] for ids in sentences])
