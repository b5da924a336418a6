"""A task turns samples into named loss sums and their counts. It knows nothing of ranks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from paracap.data_shards.format.records import Sample
from paracap.trainer.models.shared.collator import pack_regions
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.packing import Layout, Vectors
from paracap.trainer.text.tokenizer import Tokenizer

TEXT_PARTS: tuple[str, ...] = ("text_embedding", "encoder", "decoder")
IMAGE_PARTS: tuple[str, ...] = ("image_embedding", "encoder", "decoder")


@dataclass(frozen=True)
class Batch:
    counts: dict[str, float]  # What each sum is divided by, once added up over the step.
    tokens: int


@dataclass(frozen=True)
class TaskContext:
    """What tasks are made from, beside their settings."""

    tokenizer: Tokenizer
    feature_size: int
    max_tokens: int | None  # Of a training sentence.
    max_length: int  # Of a generated one.
    captions: Callable[[], Iterable[Sequence[str]]]  # Of each training image.
    text_encoder: Callable[[], JointModel] | None = None  # To be called once it is trained.


class Task(Protocol):
    name: str
    terms: tuple[str, ...]  # The sums that it returns: losses, and measures that are only logged.
    parts: tuple[str, ...]  # The parts of the model that it trains.
    reads_pictures: bool
    generates: bool  # Then it needs whole weights, and has no validation loss.

    def factors(self, epoch: float) -> dict[str, float]:
        """What each loss counts for at this point of the stage. A measure has no factor."""

    def prepare(self, samples: Sequence[Sample], seed: int) -> Batch:
        """Work on the host. With no samples the batch weighs nothing, but runs the same parts."""

    def losses(self, model: JointModel, batch: Any, whole: JointModel) -> dict[str, Tensor]:
        """`whole` has the same weights, but never split by ZeRO, and so can generate."""


def release(task: Task) -> None:
    """Forget what it has loaded at its first use, such as a frozen encoder on the GPU."""
    for name in list(vars(task)):
        if isinstance(getattr(type(task), name, None), cached_property):
            delattr(task, name)


def pack_pictures(samples: Sequence[Sample], feature_size: int) -> Vectors:
    """With no samples, one blank region."""
    if not samples:
        return Vectors(torch.zeros(1, feature_size), Layout(1, 1))
    return pack_regions([sample.regions for sample in samples if sample.regions])
