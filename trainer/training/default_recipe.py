"""Choosing the recipe when none is named."""

from pathlib import Path

from paracap.trainer.artifacts.locations import find_model, read_config
from paracap.trainer.artifacts.weights import StoredWeights

# Above so many parameters, the gradients and Adam's state of all layers need over 12 GB.
LARGEST_WITHOUT_LORA = 1_000_000_000


def default_recipe(start: Path | None, has_data: bool) -> str:
    if start is None:
        return "flickr8k" if has_data else "scenes"
    folder = find_model(start, None)
    if (config := read_config(folder))["kind"] != "pretrained":
        return "finetune"
    is_large = StoredWeights(folder).count() > LARGEST_WITHOUT_LORA
    had_lora = config["architecture"].get("train") == "lora"
    return "pretrained-lora" if is_large or had_lora else "pretrained"
