"""The size at which a processor shows pictures to its model, and whether it cuts them up."""

import math
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint


def set_picture_size(
    processor: Any, checkpoint: Checkpoint, resolution: int | None, tiles: bool
) -> int:
    """Change a processor's settings, and return the resolution. None keeps the model's own.

    Tiles are off unless asked for, since SmolVLM would enlarge a small photo and cut it into 17.
    """
    pictures, family = processor.image_processor, checkpoint.family
    if tiles and family.sizing != "tiles":
        raise UserError(f"{family.title} cannot cut a picture into tiles. Leave that setting out.")
    if family.sizing == "tiles":
        return _set_tile_size(processor, checkpoint, resolution, tiles)
    if family.sizing == "grid":  # It bounds the area, and keeps the picture's shape.
        if resolution:
            pictures.size["longest_edge"] = area = resolution**2
            pictures.size["shortest_edge"] = min(pictures.size["shortest_edge"], area)
        return math.isqrt(pictures.size["longest_edge"])
    if getattr(pictures, "do_pan_and_scan", False):
        pictures.do_pan_and_scan = False
    own = pictures.size.get("height") or pictures.size["shortest_edge"]
    if resolution not in (None, own):
        raise UserError(f"{checkpoint.name} takes only {own} pixels. Leave the resolution out.")
    return own


def _set_tile_size(
    processor: Any, checkpoint: Checkpoint, resolution: int | None, tiles: bool
) -> int:
    pictures, config = processor.image_processor, checkpoint.load_config()
    own, pictures.do_image_splitting = pictures.max_image_size["longest_edge"], tiles
    if resolution in (None, own):
        return own
    assert resolution is not None
    token_side = config.vision_config.patch_size * config.scale_factor
    if resolution % token_side or resolution > config.vision_config.image_size:
        raise UserError(
            f"{checkpoint.name} cannot take {resolution} pixels. Choose a multiple of "
            f"{token_side}, up to {config.vision_config.image_size}."
        )
    pictures.size["longest_edge"] = pictures.size["longest_edge"] * resolution // own
    pictures.max_image_size = {"longest_edge": resolution}
    processor.image_seq_len = (resolution // token_side) ** 2
    return resolution
