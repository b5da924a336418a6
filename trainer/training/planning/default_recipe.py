"""Choosing the recipe when none is named."""

from pathlib import Path

from paracap.trainer.training.planning.sizing import StartConfig

# Above so many parameters, the gradients and Adam's state of all layers need over 12 GB.
LARGEST_WITHOUT_LORA = 1_000_000_000


def default_recipe(start: Path | None, has_data: bool) -> str:
    if start is None:
        return "flickr8k" if has_data else "scenes"
    if (base := (config := StartConfig.read(start)).base) is None:
        return "finetune"
    is_large = base.skeleton().num_parameters() > LARGEST_WITHOUT_LORA
    had_lora = config.record["architecture"].get("train") == "lora"
    return "pretrained-lora" if is_large or had_lora else "pretrained"
