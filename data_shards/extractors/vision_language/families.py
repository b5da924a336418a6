"""What differs between the families of vision-language models. No library is needed to look."""

from dataclasses import dataclass
from typing import Any, Literal

from paracap.data_shards.common.errors import UserError


@dataclass(frozen=True)
class Family:
    title: str
    vision_modules: tuple[str, ...]  # Children of the model's `model`: the tower comes first.
    connector: str  # The modules between the tower and the language model, as a pattern.
    language_module: str = "language_model"
    # A picture is cut into square tiles, keeps its shape on a grid, or has one fixed size.
    sizing: Literal["tiles", "grid", "fixed"] = "fixed"
    pictures_see_ahead: bool = False  # Whether a picture's tokens attend to each other both ways.
    stacks_pictures: bool = False  # Whether it takes the vectors as one tensor, and not as a list.
    shares_rows: bool = True  # False if some layers ignore the attention mask.


_IDEFICS = ("vision_model", "connector"), "connector"
_PROJECTED = ("vision_tower", "multi_modal_projector"), "multi_modal_projector"
_QWEN = ("visual",), r"visual\.\w*merger\w*"
FAMILIES = {
    "idefics3": Family("SmolVLM and Idefics3", *_IDEFICS, "text_model", "tiles"),
    "smolvlm": Family("SmolVLM2", *_IDEFICS, "text_model", "tiles"),
    "llava": Family("LLaVA", *_PROJECTED),
    "qwen2_5_vl": Family("Qwen2.5-VL", *_QWEN, sizing="grid"),
    "qwen3_vl": Family("Qwen3-VL", *_QWEN, sizing="grid"),
    "qwen3_5": Family("Qwen3.5", *_QWEN, sizing="grid", shares_rows=False),
    "gemma3": Family("Gemma 3", *_PROJECTED, pictures_see_ahead=True, stacks_pictures=True),
}


def family_of(config: dict[str, Any], name: object) -> Family:
    """Return the family of the model `name`, whose config.json is `config`."""
    if (family := FAMILIES.get(str(config.get("model_type")))) is None:
        known = ", ".join(family.title for family in FAMILIES.values())
        own_code = " It brings its own code, which is never run." if "auto_map" in config else ""
        raise UserError(
            f"{name} is a model of type '{config.get('model_type')}', which Paracap cannot "
            f"caption with.{own_code} Choose one of these families: {known}. A small one is "
            "HuggingFaceTB/SmolVLM-256M-Instruct."
        )
    return family
