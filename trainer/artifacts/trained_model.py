"""A trained model: what is known about it, and that together with its network."""

from dataclasses import dataclass, field, fields
from typing import Any

import torch

from paracap.data_shards.format.records import Identity
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.models.protocols import Model, ModelSpec
from paracap.trainer.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class ModelInfo:
    """Everything about a model but its weights."""

    spec: ModelSpec
    extractor: Identity
    decoding: Decoding
    tasks: tuple[str, ...]  # Those that made these weights.
    abilities: tuple[str, ...]  # What it can do, such as "caption".
    constraint: dict[str, Any] | None  # The stage of its text encoder, and the scale.
    training: dict[str, Any]  # For people: the stage, step and validation scores.
    # The weights' hashes of the judges whose image-text scores have rewarded it.
    rewarded_by: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.spec.collator.tokenizer

    def with_network(self, network: Model) -> "TrainedModel":
        known = {one.name: getattr(self, one.name) for one in fields(ModelInfo)}
        return TrainedModel(**known, network=network)


@dataclass(frozen=True)
class TrainedModel(ModelInfo):
    network: Model

    @property
    def device(self) -> torch.device:
        return self.network.device
