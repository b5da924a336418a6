"""Which weights of a pretrained model train. It works on a skeleton, before any is loaded."""

import re
from typing import Any

from torch import nn

from paracap.data_shards.extractors.vision_language.families import Family
from paracap.trainer.models.pretrained.settings import PretrainedSettings

LANGUAGE, VISION = "language_model", "vision"  # The parts. The base model holds all other weights.


def mark_trained(
    network: Any, family: Family, settings: PretrainedSettings
) -> dict[str, list[nn.Parameter]]:
    """Add any adapters, freeze all weights that do not train, and return the others by part."""
    network.requires_grad_(True)
    if settings.train == "lora":
        add_adapters(network, family, settings)
    elif settings.train == "layers":
        network.get_input_embeddings().requires_grad_(False)
        network.get_output_embeddings().requires_grad_(False)
    parts: dict[str, list[nn.Parameter]] = {LANGUAGE: [], VISION: []}
    unused = _unused_in_tower(network)
    for name, weight in network.named_parameters():
        name = name.removeprefix("model.")
        if is_vision := name.partition(".")[0] in family.vision_modules:
            in_connector = bool(re.match(family.connector, name))
            wanted = {"frozen": False, "connector": in_connector, "tower": True}[settings.vision]
            weight.requires_grad_(wanted and id(weight) not in unused)
        if weight.requires_grad:
            parts[VISION if is_vision else LANGUAGE].append(weight)
    return parts


def add_adapters(network: Any, family: Family, settings: PretrainedSettings) -> Any:
    """Add LoRA adapters to the language model's layers in place, and return peft's wrapper."""
    import peft

    layers = f"model.{family.language_module}.layers."
    linear = (n for n, module in network.named_modules() if isinstance(module, nn.Linear))
    kinds = sorted({name.rpartition(".")[2] for name in linear if name.startswith(layers)})
    # A bare name such as q_proj would match in the vision tower too.
    targets = rf"{re.escape(layers)}.*\.({'|'.join(kinds)})"
    rank, alpha = settings.lora_rank, settings.lora_alpha
    config = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets)
    return peft.get_peft_model(network, config, low_cpu_mem_usage=True)


def _unused_in_tower(network: Any) -> set[int]:
    """Find the ids of weights that get no gradient, since LLaVA reads a layer before the last."""
    if not (tower := getattr(network.model, "vision_tower", None)):
        return set()
    unused = [getattr(tower, "head", None)]
    if (read := getattr(network.config, "vision_feature_layer", None)) is not None:
        layers = tower.encoder.layers
        last = max(one % (len(layers) + 1) for one in (read if isinstance(read, list) else [read]))
        unused += [*layers[last:], getattr(tower, "post_layernorm", None)]
    return {id(weight) for module in unused if module for weight in module.parameters()}
