"""Choosing the recipe when none is named."""

from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.planning.sizing import StartConfig

# Above so many parameters, the gradients and Adam's state of all layers need over 12 GB.
LARGEST_WITHOUT_LORA = 1_000_000_000


def default_recipe(inputs: Inputs) -> str:
    if inputs.start is None:
        return "flickr8k" if inputs.data else "scenes"
    if (base := (config := StartConfig.read(inputs.start)).base) is None:
        # A caption file brings new captions, such as corrections, which a reward cannot teach.
        return "adapt" if inputs.caption_files else "finetune"
    is_large = base.skeleton().num_parameters() > LARGEST_WITHOUT_LORA
    had_lora = config.record["architecture"].get("train") == "lora"
    return "pretrained-lora" if is_large or had_lora else "pretrained"
