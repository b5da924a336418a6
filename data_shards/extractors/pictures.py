"""Extractors that pass the picture itself on, for a model that runs its own vision side."""

import io
from collections.abc import Sequence

from PIL import Image

from paracap.data_shards.extractors.base import EXTRACTION_BATCH, PICTURES
from paracap.data_shards.format.records import Identity, Regions

_TILES_ALONG_A_SIDE = 4
_QUALITY = 95


class PictureStore:
    """Shrinks a picture to what a model of this resolution can use, and makes a JPEG of it."""

    batch = EXTRACTION_BATCH

    def __init__(self, resolution: int, tiles: bool) -> None:
        self._short_side = resolution * (_TILES_ALONG_A_SIDE if tiles else 1)
        self.identity: Identity = {
            "kind": PICTURES,
            "name": PICTURES,
            "resolution": resolution,
            "tiles": tiles,
            "feature_size": 0,
            "boxes": False,
        }

    def prepare(self, picture: Image.Image) -> bytes:
        if (scale := self._short_side / min(picture.size)) < 1:
            size = round(picture.width * scale), round(picture.height * scale)
            picture = picture.resize(size, Image.Resampling.LANCZOS)
        buffer = io.BytesIO()
        # Pillow would copy a photo's comment into the shards.
        picture.save(buffer, "JPEG", quality=_QUALITY, subsampling=0, comment=b"")
        return buffer.getvalue()

    def extract(self, prepared: Sequence[bytes]) -> list[Regions]:
        return list(map(Regions.of_picture, prepared))


class WholePictures:
    """Changes nothing, since the picture goes straight to the model's own processor."""

    batch = 1

    def __init__(self) -> None:
        self.identity: Identity = {"kind": PICTURES, "name": PICTURES, "feature_size": 0}

    def prepare(self, picture: Image.Image) -> Image.Image:
        return picture

    def extract(self, prepared: Sequence[Image.Image]) -> list[Regions]:
        return list(map(Regions.of_picture, prepared))
