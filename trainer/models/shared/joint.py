"""One encoder and one decoder for both text and images (Masumura et al., Figure 1)."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.plugins import Registry
from paracap.trainer.models.compiling import compiled
from paracap.trainer.models.placement import (
    ON_THE_HOST,
    Placement,
    each_whole,
    placed,
    placing,
    whole_shape,
)
from paracap.trainer.models.protocols import Bans, DecodingState, Model
from paracap.trainer.models.recomputation import recompute
from paracap.trainer.models.shared.base_decoder import Decoder
from paracap.trainer.models.shared.bridge import Bridge, Bridged, BridgeSpec
from paracap.trainer.models.shared.collator import PackingCollator
from paracap.trainer.models.shared.decoder import TransformerDecoder
from paracap.trainer.models.shared.embeddings import ImageEmbedding, TextEmbedding
from paracap.trainer.models.shared.encoder import Encoder
from paracap.trainer.models.shared.packing import Sentences, Targets, Vectors
from paracap.trainer.models.shared.recurrent import Att2inDecoder, UpDownDecoder
from paracap.trainer.models.shared.settings import ModelSettings
from paracap.trainer.text.tokenizer import Tokenizer

DECODERS: Registry[Callable[[ModelSettings, int], Decoder]] = Registry(
    "decoder",
    {
        "transformer": TransformerDecoder,
        "att2in": Att2inDecoder,
        "updown": UpDownDecoder,
    },
)

# The parts that each kind of transfer keeps. The embeddings go with the encoder that they feed.
_TRANSFERS: dict[str, tuple[str, ...]] = {
    "none": (),
    "encoder": ("text_embedding", "image_embedding", "encoder"),
    "decoder": ("decoder",),
    "both": ("text_embedding", "image_embedding", "encoder", "decoder"),
}


@dataclass(frozen=True)
class JointSpec:
    config: ModelSettings
    tokenizer: Tokenizer
    feature_size: int
    bridge: BridgeSpec | None = None

    kind: ClassVar[str] = "shared"
    innate_abilities: ClassVar[tuple[str, ...]] = ()

    @cached_property
    def collator(self) -> PackingCollator:
        return PackingCollator(self.tokenizer, self.feature_size, self.bridge)

    def build(self, placement: Placement = ON_THE_HOST) -> "JointModel":
        with placing(placement):
            return placed(JointModel(self))

    def trained_parts(self, reads_pictures: bool) -> tuple[str, ...]:
        if not reads_pictures:
            return "text_embedding", "encoder", "decoder"
        regions = ("image_embedding",) * (not self.bridge or self.bridge.reads_regions)
        return *("bridge",) * bool(self.bridge), *regions, "encoder", "decoder"

    def transferred_parts(self, transfer: str) -> tuple[str, ...]:
        parts = _TRANSFERS[transfer]
        return (*parts, "bridge") if self.bridge and "encoder" in parts else parts

    def architecture(self) -> dict[str, Any]:
        sizes = {"vocabulary_size": len(self.tokenizer), "feature_size": self.feature_size}
        bridge = {"bridge": self.bridge.record()} if self.bridge else {}
        return sizes | self.config.model_dump() | bridge

    def describe(self) -> str:
        config = self.config
        return (
            f"{config.encoder_layers} encoder layers of width {config.width}; "
            f"decoder: {config.decoder}"
        )


class JointModel(Model):
    spec: JointSpec

    def __init__(self, spec: JointSpec) -> None:
        super().__init__()
        self.spec, config, words = spec, spec.config, len(spec.tokenizer)
        self.text_embedding = TextEmbedding(config, words)
        self.image_embedding = ImageEmbedding(config, spec.feature_size)
        self.encoder = Encoder(config)
        self.decoder = DECODERS.load(config.decoder)(config, words)
        if spec.bridge:
            self.bridge = Bridge(config, spec.bridge, spec.feature_size)
            for weight in self.image_embedding.parameters():
                nn.init.zeros_(weight)
        if buffers := self.state_dict().keys() - dict(
            self.named_parameters(remove_duplicate=False)
        ):
            raise UserError(
                f"Decoder {config.decoder} keeps state in the buffer {min(buffers)}, which "
                "checkpoints do not hold. Make it a parameter, or not persistent."
            )

    @property
    def shows_attention(self) -> bool:
        return not self.spec.bridge or self.spec.bridge.reads_regions

    def encode(self, sources: Sentences | Vectors | Bridged) -> Vectors:
        """Apply eq. 9 and 10 to sentences, or to the features of regions."""
        if isinstance(sources, Sentences):
            embedded = self.text_embedding(sources.tokens, sources.positions)
        elif isinstance(sources, Bridged):
            embedded = self.bridge(sources.vectors, sources.noise)
            if sources.regions is not None:
                # Regions begin as copies of the tokens, so they do not upset what text has taught.
                # At unit length they also move slowly, or a few pairs would be learned by heart.
                unit = nn.functional.normalize(sources.regions.float())
                regions = embedded[sources.carriers] + self.image_embedding(unit)
                embedded = torch.cat([embedded, regions])[sources.order]
        else:
            embedded = self.image_embedding(sources.values)
        return Vectors(self.encoder(embedded, sources.layout), sources.layout)

    def loss(
        self,
        encoded: Vectors,
        targets: Targets,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None = None,
    ) -> Tensor:
        return self.decoder(encoded, targets, token_weights, smoothing, bans)

    def start(self, encoded: Vectors, steps: int) -> DecodingState:
        return self.decoder.start(encoded, steps)

    def operations(self, sources: Sentences | Vectors | Bridged, target_tokens: float) -> float:
        image, source, target = self._weights_met
        layout, cells = sources.layout, sources.layout.cell_of_item
        items = layout.rows * layout.width if cells is None else len(cells)
        regions = 0 if isinstance(sources, Sentences) else items  # Or the bridge's tokens.
        # Features need no gradient, which spares one of three products.
        return 6 * (items * source + target_tokens * target) + 4 * regions * image

    @cached_property
    def _weights_met(self) -> tuple[int, int, int]:
        """Count the weights of the image embedding, of a source's item and of a written token."""
        projections = self.decoder.source_weights(self.spec.config)
        return (
            _matrix_weights(self.image_embedding),
            _matrix_weights(self.encoder) + projections,
            _matrix_weights(self.decoder) - projections,
        )

    def attention(self, encoded: Vectors, targets: Targets) -> Tensor:
        weights = self.decoder.attention(encoded, targets)
        if self.spec.bridge:  # Its tokens lie nowhere in the picture.
            return nn.functional.normalize(weights[..., self.spec.bridge.tokens :], p=1, dim=-1)
        return weights

    def parts(self) -> dict[str, list[nn.Parameter]]:
        return {name: list(part.parameters()) for name, part in self.named_children()}

    @contextmanager
    def decoding_without_dropout(self) -> Iterator[None]:
        was_training = self.decoder.training
        self.decoder.train(False)
        try:
            yield
        finally:
            self.decoder.train(was_training)

    def enable_recomputation(self) -> None:
        recompute([*self.encoder.blocks, *self.decoder.recomputed_blocks()])

    def compile_parts(self) -> None:
        for owner, name in [(self, "encode"), *self.decoder.compiled_methods()]:
            setattr(owner, name, compiled(getattr(owner, name)))

    @property
    def loss_is_one_graph(self) -> bool:
        return self.decoder.is_one_graph

    @torch.no_grad()
    def inherit(
        self, weights: Mapping[str, Tensor], parts: Collection[str], same_features: bool
    ) -> None:
        parts = [
            part for part in parts if same_features or part not in ("image_embedding", "bridge")
        ]
        for name, new in each_whole(self.weights_of(parts)):
            if name in weights:
                old = weights[name]
                new[: len(old)] = old
                # A new word starts as unlikely as the rarest, so the first captions do not change.
                if name.startswith("decoder.softmax"):
                    new[len(old) :] = old.mean(0) if old.ndim > 1 else old.min()


def _matrix_weights(part: nn.Module) -> int:
    """Count the weights that are multiplied, and not looked up."""
    modules = (module for module in part.modules() if not isinstance(module, nn.Embedding))
    shapes = (whole_shape(weight) for one in modules for weight in one.parameters(recurse=False))
    return sum(math.prod(shape) for shape in shapes if len(shape) > 1)
