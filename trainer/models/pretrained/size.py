"""The size of a pretrained model, found from its config alone."""

from typing import Any

from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.data_shards.extractors.vision_language.geometry import PictureGeometry
from paracap.trainer.models.pretrained.narrow import frozen_matrices
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.pretrained.trained import LANGUAGE, VISION, mark_trained
from paracap.trainer.models.sizes import Blocks, ModelSize

PROMPT_TOKENS = 18  # Beside those of the picture or the sentence.


def pretrained_size(
    base: Checkpoint, settings: PretrainedSettings, picture: PictureGeometry, sees_pictures: bool
) -> ModelSize:
    network, family = base.skeleton(), base.family
    layer_weights = count_weights(getattr(network.model, family.language_module).layers)
    vision_weights = sum(
        count_weights(getattr(network.model, name)) for name in family.vision_modules
    )
    parts = mark_trained(network, family, settings)
    for name in () if sees_pictures else family.vision_modules:
        delattr(network.model, name)
    language, vision = (sum(w.numel() for w in parts[part]) for part in (LANGUAGE, VISION))
    sizes = [weight.numel() for weight in network.parameters()]
    narrow = {id(module.weight): module.weight.numel() for module in frozen_matrices(network)}
    text = network.config.get_text_config()
    width = text.hidden_size
    # Two norms keep three tensors each, attention five, and the gated feed-forward layer four.
    kept = 6 * width + 5 * text.num_attention_heads * _head_size(text) + 4 * text.intermediate_size
    blocks = Blocks(text.num_hidden_layers, width, kept)
    return ModelSize(
        weights=sum(sizes),
        trained_by_pictures=language + vision,
        trained_by_text=language,
        trained_by_both=language + vision,
        frozen_matrices=sum(narrow.values()),
        largest_weight=max(sizes),
        vocabulary=text.vocab_size,
        source=blocks,
        target=blocks,
        cached=cached_values(text),
        picture_tokens=picture.tokens,
        prompt_tokens=PROMPT_TOKENS,
        shares_sources=family.shares_rows,
        caches_prompts=True,
        tower=_tower(network.config.vision_config, settings) if sees_pictures else None,
        patches=picture.patches,
        layer_weights=layer_weights,
        vision_weights=vision_weights,
    )


def cached_values(text: Any) -> int:
    """Count the keys and values that a language model with this config keeps of each token."""
    return 2 * text.num_hidden_layers * text.num_key_value_heads * _head_size(text)


def _head_size(text: Any) -> int:
    return getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads


def count_weights(module: Any) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _tower(config: Any, settings: PretrainedSettings) -> Blocks:
    count = getattr(config, "depth", None) or config.num_hidden_layers
    kept = 9 * config.hidden_size + 2 * config.intermediate_size
    return Blocks(count * (settings.vision == "tower"), config.hidden_size, kept)
