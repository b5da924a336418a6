"""Choosing what the shards of a vision-language model hold: its vectors, or the pictures."""

import logging

from paracap.data_shards.extractors.base import Extractor
from paracap.data_shards.extractors.pictures import PictureStore
from paracap.data_shards.extractors.vision_language.checkpoint import SMALL_FILES, Checkpoint
from paracap.data_shards.extractors.vision_language.geometry import picture_geometry
from paracap.data_shards.extractors.vision_language.picture_size import set_picture_size
from paracap.data_shards.extractors.vision_language.tower import VisionTower

log = logging.getLogger(__name__)

LARGEST_VECTORS = 2_000_000  # Bytes of one picture. That is some twenty times its JPEG.


def _vector_bytes(checkpoint: Checkpoint, resolution: int | None, tiles: bool) -> int:
    config = checkpoint.load_config()
    return picture_geometry(config, checkpoint.family, resolution, tiles).stored_bytes


def vision_language_extractor(
    name: str, resolution: int | None, tiles: bool, store: str | None, device: str | None
) -> Extractor:
    """`store` is "vectors" or "pictures". Without it, the size of the vectors decides."""
    checkpoint = Checkpoint.find_config(name)
    if store is None and (size := _vector_bytes(checkpoint, resolution, tiles)) > LARGEST_VECTORS:
        store = "pictures"
        log.info(
            f"The vectors of {checkpoint.name} would take {size / 1e6:.1f} MB for each picture, so "
            "the shards hold the pictures, and the vision side runs in every epoch. To store the "
            "vectors all the same, use `paracap shards --store vectors`."
        )
    if store != "pictures":
        return VisionTower(Checkpoint.find(name), resolution, tiles, device)
    checkpoint = checkpoint.with_files(SMALL_FILES)
    side = set_picture_size(checkpoint.load_processor(), checkpoint, resolution, tiles)
    return PictureStore(side, tiles)
