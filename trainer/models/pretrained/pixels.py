"""Preparing pictures on the host, for a model that runs its own vision side."""

from collections.abc import Sequence
from functools import cached_property
from threading import Lock
from typing import Any

from PIL import Image
from torch import Tensor

from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.data_shards.extractors.vision_language.geometry import picture_geometry
from paracap.data_shards.extractors.vision_language.picture_size import set_picture_size
from paracap.data_shards.extractors.vision_language.tower import join_pictures, process_picture
from paracap.data_shards.format.records import PictureLayout
from paracap.data_shards.load.decoding import pixels_of

_BLANK = Image.new("RGB", (64, 64), "grey")
_PATCHES_FOR_A_TOKEN = 2  # So many patches in the tower take about the memory of a prompt's token.


class PictureProcessor:
    def __init__(self, base: Checkpoint, resolution: int, tiles: bool) -> None:
        self._base, self._resolution, self._tiles = base, resolution, tiles
        self._config, self._lock = base.load_config(), Lock()

    @cached_property
    def _processor(self) -> Any:
        processor = self._base.load_processor()
        set_picture_size(processor, self._base, self._resolution, self._tiles)
        return processor

    def __call__(
        self, pictures: Sequence[bytes | Image.Image]
    ) -> tuple[dict[str, Tensor], list[PictureLayout]]:
        """Return the vision side's inputs, and each picture's tokens. None give one blank one."""
        with self._lock:  # The loader's thread calls this too.
            ready = [process_picture(self._processor, pixels_of(p)) for p in pictures or [_BLANK]]
        return join_pictures(ready, self._base.family), [one.layout for one in ready]

    def cost(self, picture: bytes | Image.Image) -> int:
        """Estimate a picture's memory, in tokens of a prompt."""
        settings = self._resolution, self._tiles, pixels_of(picture).size
        found = picture_geometry(self._config, self._base.family, *settings)
        return max(found.tokens, found.patches // _PATCHES_FOR_A_TOKEN)
