"""The size of the papers' model, found without allocating it."""

from typing import Any

import torch

from paracap.trainer.models.shared.bridge import BridgeSpec
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.models.shared.settings import ModelSettings
from paracap.trainer.models.sizes import Blocks, ModelSize


def joint_size(
    config: ModelSettings,
    words: int,
    feature_size: int,
    regions: int,
    bridge: BridgeSpec | None = None,
) -> ModelSize:
    """Any decoder's activations are taken to be those of a transformer of the same width."""
    vocabulary: Any = range(words)  # Building asks the tokenizer for nothing but its length.
    spec = JointSpec(config, vocabulary, feature_size, bridge)
    with torch.device("meta"):
        model = spec.build()

    def trained(*kinds: bool) -> int:
        parts = {part for reads_pictures in kinds for part in spec.trained_parts(reads_pictures)}
        return sum(w.numel() for w in model.weights_of(parts).values() if w.requires_grad)

    sizes, width = [weight.numel() for weight in model.parameters()], config.width
    kept = 10 * width + 3 * config.feed_forward
    return ModelSize(
        weights=sum(sizes),
        trained_by_pictures=trained(True),
        trained_by_text=trained(False),
        trained_by_both=trained(True, False),
        frozen_matrices=0,
        largest_weight=max(sizes),
        vocabulary=words,
        source=Blocks(config.encoder_layers, width, kept + 2 * width),
        target=Blocks(config.decoder_layers, width, kept + 6 * width),
        cached=2 * width * config.decoder_layers,
        picture_tokens=regions,
    )
