"""The bridge, through which a sentence's vector and a picture's are one kind of source.

SigLIP puts a sentence and its picture near each other, apart from a nearly constant offset. The
model learns from sentences' vectors less their mean, with noise that covers the rest of the gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from paracap.trainer.models.kernels.dropout import Dropout
from paracap.trainer.models.kernels.linear import Linear
from paracap.trainer.models.shared.packing import Layout
from paracap.trainer.models.shared.settings import ModelSettings

Array = NDArray[np.float32]


@dataclass(frozen=True)
class BridgeStatistics:
    """All of these are made from vectors of unit length."""

    text_mean: Array
    picture_mean: Array | None
    sentences: Array  # [sentences, feature size]


@dataclass(frozen=True)
class BridgeSpec:
    tokens: int
    sharpness: float
    stored_sentences: int
    has_picture_mean: bool
    reads_regions: bool = False  # Whether a picture also gives its regions, as without a bridge.
    # The first values of the frozen weights. A stored model has them among its weights instead.
    statistics: BridgeStatistics | None = field(default=None, compare=False)

    def record(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "statistics"}


@dataclass(frozen=True)
class Bridged:
    """A batch of sentences' vectors, or of pictures."""

    vectors: Tensor  # [sources, feature size]
    layout: Layout  # Of each source's tokens, which are followed by its regions.
    noise: Tensor | None = None  # Only sentences have it.
    regions: Tensor | None = None  # [regions of all sources, feature size]
    order: Tensor | None = None  # Each item's place among all tokens, and then all regions.
    carriers: Tensor | None = None  # For each region, the token to which it is added.

    @classmethod
    def of_pictures(cls, features: Sequence[NDArray[np.float16]], spec: BridgeSpec) -> "Bridged":
        """A picture's first region is the whole of it."""
        vectors = torch.from_numpy(np.stack([regions[0] for regions in features]))
        if not spec.reads_regions:
            return cls(vectors, Layout(len(features), spec.tokens))
        lengths = [spec.tokens + len(regions) for regions in features]
        is_region = np.concatenate([np.arange(length) >= spec.tokens for length in lengths])
        order = torch.from_numpy(is_region.argsort(kind="stable").argsort())
        joined = torch.from_numpy(np.concatenate(features))
        carriers = np.concatenate(
            [n * spec.tokens + np.arange(len(one)) % spec.tokens for n, one in enumerate(features)]
        )
        return cls(vectors, Layout.of(lengths), None, joined, order, torch.from_numpy(carriers))


class Bridge(nn.Module):
    def __init__(self, config: ModelSettings, spec: BridgeSpec, feature_size: int) -> None:
        super().__init__()
        self.spec, known = spec, vars(spec.statistics) if spec.statistics else {}
        self.text_mean = _frozen(known.get("text_mean"), feature_size)
        if spec.has_picture_mean:
            self.picture_mean = _frozen(known.get("picture_mean"), feature_size)
        if spec.stored_sentences:
            self.sentences = _frozen(known.get("sentences"), spec.stored_sentences, feature_size)
        self.projection = Linear(feature_size, spec.tokens * config.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, vectors: Tensor, noise: Tensor | None) -> Tensor:
        """Turn [sources, feature size] into [sources * tokens, width]."""
        with torch.autocast(vectors.device.type, enabled=False):  # The softmax needs all digits.
            unit = normalize(vectors.float())
            source = self._stand_in(unit) if noise is None else self._centred(unit) + noise
        scaled = source * vectors.shape[1] ** 0.5  # So that its values have a variance near 1.
        tokens = self.projection(scaled.to(self.projection.bias.dtype))
        return self.dropout(tokens.reshape(len(vectors) * self.spec.tokens, -1))

    def _centred(self, sentences: Tensor) -> Tensor:
        return normalize(sentences - self.text_mean.float())

    def _stand_in(self, pictures: Tensor) -> Tensor:
        """Estimate the centred vectors of sentences that describe the pictures."""
        estimates = []
        if self.spec.has_picture_mean:
            estimates.append(normalize(pictures - self.picture_mean.float()))
        if self.spec.stored_sentences:
            sentences = self.sentences.float()
            nearness = (self.spec.sharpness * pictures @ sentences.T).softmax(1)
            estimates.append(self._centred(nearness @ sentences))
        return normalize(torch.stack(estimates).sum(0))


def _frozen(values: Array | None, *shape: int) -> nn.Parameter:
    """A parameter, unlike a buffer, goes into checkpoints and exports."""
    first = torch.zeros(shape) if values is None else torch.tensor(values)
    return nn.Parameter(first, requires_grad=False)
