"""What the papers' model needs of a decoder."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from paracap.trainer.models.kernels.softmax import Softmax
from paracap.trainer.models.protocols import Bans, DecodingState
from paracap.trainer.models.shared.packing import Targets, Vectors
from paracap.trainer.models.shared.settings import ModelSettings


class Decoder(nn.Module, ABC):
    """It is made as `Decoder(config, vocabulary_size)`, and keeps all its state in parameters."""

    softmax: Softmax
    is_one_graph: ClassVar[bool] = False  # Whether `forward` compiles to one graph for all lengths.

    @abstractmethod
    def forward(
        self,
        memory: Vectors,
        targets: Targets,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None = None,
    ) -> Tensor:
        """Return the weighted sum of the targets' cross-entropies. `token_weights` is [items]."""

    @abstractmethod
    def attention(self, memory: Vectors, targets: Targets) -> Tensor:
        """Return where the decoder looks as it writes each token, [items, heads, regions]."""

    @abstractmethod
    def start(self, memory: Vectors, steps: int) -> DecodingState:
        """Begin a decoding of at most `steps` steps."""

    def source_weights(self, config: ModelSettings) -> int:
        """Count the weights that each item of the source meets, instead of each written token."""
        return 0

    def recomputed_blocks(self) -> list[nn.Module]:
        """List the modules that activation checkpointing runs again in the backward pass."""
        return []

    def compiled_methods(self) -> list[tuple[nn.Module, str]]:
        """List the methods that `torch.compile` takes, each as its module and its name."""
        return []
