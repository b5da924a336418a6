"""How much a model makes of one picture, worked out from its config alone."""

from dataclasses import dataclass
from typing import Any

from paracap.data_shards.extractors.vision_language.families import Family

USUAL_PHOTO = (640, 480)
MOST_TILES = 17  # Four by four, and the whole picture.


@dataclass(frozen=True)
class PictureGeometry:
    patches: int  # That the vision tower reads.
    tokens: int  # That the language model reads.
    feature_size: int  # Of a token, as shards store it.

    @property
    def stored_bytes(self) -> int:
        return 2 * self.tokens * self.feature_size


def picture_geometry(
    config: Any,
    family: Family,
    resolution: int | None,
    tiles: bool,
    size: tuple[int, int] = USUAL_PHOTO,
) -> PictureGeometry:
    """Estimate it for a picture of this size. Without a resolution, the model's own applies."""
    vision = config.vision_config
    if family.sizing == "grid":
        area = size[0] * size[1]
        patches = min(area, resolution**2 if resolution else area) // vision.patch_size**2
        tokens = patches // vision.spatial_merge_size**2
    else:
        patches = ((resolution or vision.image_size) // vision.patch_size) ** 2
        patches *= MOST_TILES if tiles else 1
        tokens = patches // getattr(config, "scale_factor", 1) ** 2
        tokens = getattr(config, "mm_tokens_per_image", tokens)
    # Qwen3-VL adds further vectors to the input of its first layers. They are stored beside.
    arrays = 1 + len(getattr(vision, "deepstack_visual_indexes", None) or ())
    return PictureGeometry(patches, tokens, arrays * config.get_text_config().hidden_size)
