"""What tasks, searches and the engine know of a model.

A `ModelSpec` describes a model without its weights. Its `Collator` lays batches out on the host,
and the `Model` that it builds turns them into a loss or into the next token's probabilities.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from paracap.data_shards.format.records import Regions
from paracap.trainer.models.placement import ON_THE_HOST, Placement
from paracap.trainer.text.tokenizer import Tokenizer

Sources = Any  # A batch of pictures or sentences. Only the model knows what is inside.
Encoded = Any  # What `Model.encode` makes of them. Only the model knows what is inside.
Groups = Sequence[Sequence[Sequence[int]]]  # For each source, the token ids of its sentences.
AnyRank = Callable[[bool], bool]  # A collective that says whether any rank's flag is set.


class Targets(Protocol):
    """The sentences to be written. Their tokens, laid end to end, are the *items* of a loss."""

    @property
    def lengths(self) -> list[int]:
        """The number of tokens of each sentence, with its end mark."""


@dataclass(frozen=True)
class Bans:
    """Tokens that get no probability, so that the others' probabilities add up to 1."""

    always: tuple[int, ...]
    sometimes: int
    where: Tensor  # [items], True where `sometimes` is banned


class Collator(Protocol):
    """Lays out a model's inputs on the host. It has no weights."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    def pictures(self, pictures: Sequence[Regions]) -> Sources:
        """Batch pictures. No pictures give one blank one, so that an idle rank can run too."""

    def inputs_of(self, picture: Regions) -> int:
        """Count what a picture adds to a batch, in the units of `Model.most_decoded_inputs`."""

    def sentences(self, token_ids: Sequence[Sequence[int]]) -> Sources:
        """Batch sentences. No sentences give one empty one."""

    def targets(self, sources: Sources, groups: Groups) -> Targets:
        """Batch the sentences that each source is to be turned into."""


class DecodingState(Protocol):
    """Rows are grouped by source, and every source has the same number of them: at first, one."""

    sources: int
    device: torch.device

    def step(self, tokens: Tensor, ended: Tensor | None = None) -> Tensor:
        """Take the last tokens, [rows], and return the next log-probabilities, [rows, words].

        Rows where `ended` is True may get any values, now and later. Some row must go on.
        """

    def select(self, rows: Tensor, sources: Tensor | None = None) -> None:
        """Go on from these rows, each within its own source. They may repeat. `sources` names
        those left, if any are gone."""


class ModelSpec(Protocol):
    """A model without its weights."""

    kind: ClassVar[str]  # By which a stored model's spec is read again.
    innate_abilities: ClassVar[tuple[str, ...]]  # What it can do before any training, and after.

    @property
    def collator(self) -> Collator: ...

    def build(self, placement: Placement = ON_THE_HOST) -> "Model":
        """Make the model. New weights are drawn from torch's generator, whatever the placement."""

    def trained_parts(self, reads_pictures: bool) -> tuple[str, ...]:
        """Name the parts that get a gradient from pictures, or from sentences."""

    def transferred_parts(self, transfer: str) -> tuple[str, ...]:
        """Name the parts that a stage with this `transfer` keeps of the model before it."""

    def architecture(self) -> dict[str, Any]:
        """Return what a stored model records, from which its spec is read again."""

    def describe(self) -> str:
        """Return a line for the model card."""


class Model(nn.Module, ABC):
    """A network that reads a source and writes sentences.

    Under ZeRO 3 each call of a module is a collective. So a weight is used only within the
    `forward` of the module that owns it, and no tensor's shape decides which modules are called.
    `indivisible_kinds` names any exceptions.
    """

    spec: ModelSpec
    # The engine sets this while the weights are partitioned, since ranks must then decode in step.
    any_rank: AnyRank | None = None

    @property
    def shows_attention(self) -> bool:
        """Whether it implements `attention`."""
        return False

    @property
    def most_decoded_inputs(self) -> float:
        """A batch for decoding is full once its sources have so many regions or tokens."""
        return math.inf

    @property
    def device(self) -> torch.device:
        """Where the model computes. Offloaded weights lie elsewhere, but their handles do not."""
        return next(self.parameters()).device

    @abstractmethod
    def encode(self, sources: Sources) -> Encoded:
        """Read each source once, however many sentences will be written from it."""

    @abstractmethod
    def loss(
        self,
        encoded: Encoded,
        targets: Any,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None = None,
    ) -> Tensor:
        """Return the weighted sum of the targets' cross-entropies. `token_weights` is [items]."""

    @abstractmethod
    def start(self, encoded: Encoded, steps: int) -> DecodingState:
        """Begin a decoding of at most `steps` steps."""

    def operations(self, sources: Sources, target_tokens: float) -> float:
        """Estimate the operations of a training pass's products with weights. 0 means unknown."""
        return 0.0

    def attention(self, encoded: Encoded, targets: Any) -> Tensor:
        """Return where the model looks as it writes each token, [items, heads, regions]."""
        raise NotImplementedError

    @abstractmethod
    def parts(self) -> dict[str, list[nn.Parameter]]:
        """Return the weights of each named part. A weight without `requires_grad` never trains."""

    @abstractmethod
    def decoding_without_dropout(self) -> AbstractContextManager[None]:
        """Switch dropout off in `start` and `loss`, so that both see one distribution."""

    @abstractmethod
    def enable_recomputation(self) -> None:
        """Have each block keep only its input, and run again in the backward pass."""

    @abstractmethod
    def compile_parts(self) -> None:
        """Send the passes and the decoding step through `torch.compile`."""

    @property
    def loss_is_one_graph(self) -> bool:
        """Whether `encode` and `loss` compile to a single graph for all lengths."""
        return False

    def indivisible_kinds(self) -> set[type[nn.Module]]:
        """Name the kinds of module that use their children's weights without calling them."""
        return set()

    def weights_of(self, parts: Collection[str]) -> dict[str, nn.Parameter]:
        """Return the weights of some parts by name. A tied weight comes once."""
        wanted = {id(weight) for part in parts for weight in self.parts()[part]}
        return {name: weight for name, weight in self.named_parameters() if id(weight) in wanted}

    @abstractmethod
    def inherit(
        self, weights: Mapping[str, Tensor], parts: Collection[str], same_features: bool
    ) -> None:
        """Copy some parts from an earlier model, whose vocabulary may be the start of this one's.

        Weights that the earlier model lacks keep their new values. So do those that read the
        pictures' features, unless both models have the same extractor.
        """
