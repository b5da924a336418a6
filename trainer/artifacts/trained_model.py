"""A network with all that is needed to use it."""

from dataclasses import dataclass
from typing import Any

import torch

from paracap.data_shards.format.records import Identity
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class TrainedModel:
    network: JointModel
    tokenizer: Tokenizer
    extractor: Identity
    decoding: Decoding
    tasks: tuple[str, ...]  # Those of the stage that made these weights.
    constraint: dict[str, Any] | None  # The stage of its text encoder, and the scale.
    training: dict[str, Any]  # For people: the stage, step and validation scores.

    @property
    def device(self) -> torch.device:
        return self.network.encoder.norm.weight.device
