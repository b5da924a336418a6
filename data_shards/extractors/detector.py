"""The base of the detectors, which resizes pictures and selects regions from candidate boxes."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from paracap.data_shards.common.devices import choose_device
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import DEFAULT_REGIONS, as_half
from paracap.data_shards.extractors.selection import LEAST_SCORE, Floats, best_boxes
from paracap.data_shards.format.records import Identity, Regions

SHORT_SIDES = range(32, 2401)
LONG_SIDE_RATIO = 5 / 3  # 600 and 1,000, or 800 and 1,333.

_Prepared = tuple[NDArray[np.uint8], tuple[int, int]]


class Candidates(NamedTuple):
    features: Floats  # [boxes, feature size]
    unit_boxes: Floats  # [boxes, 4], in shares of the picture's width and height
    scores: Floats  # [boxes]


class Detector(ABC):
    # Padding to a common size would make a picture's boxes depend on the others in its batch.
    batch = 1

    def __init__(
        self,
        name: str,
        resolution: int,
        regions: tuple[int, int] | None,
        candidates: int,
        device: str | None,
    ) -> None:
        if resolution not in SHORT_SIDES:
            raise UserError(
                f"--resolution {resolution} does not suit a detector. Take a short side from "
                f"{SHORT_SIDES[0]} to {SHORT_SIDES[-1]:,} pixels."
            )
        fewest, most = regions or (min(count, candidates) for count in DEFAULT_REGIONS)
        if most > candidates:
            raise UserError(f"{name} gives at most {candidates} boxes. Lower --regions.")
        self._device = choose_device(device)
        self._warned = False
        self.identity: Identity = {
            "name": name,
            "resolution": resolution,
            "long_side": round(resolution * LONG_SIDE_RATIO),
            "resize": "bilinear",
            "regions": [fewest, most],
            "least_score": LEAST_SCORE,
        }

    @abstractmethod
    def _detect(self, pixels: Tensor) -> Candidates:
        """Find candidate boxes in `pixels`, which is [3, height, width], RGB from 0 to 255."""

    def prepare(self, picture: Image.Image) -> _Prepared:
        short, long = self.identity["resolution"], self.identity["long_side"]
        scale = min(short / min(picture.size), long / max(picture.size))
        width, height = (max(int(side * scale + 0.5), 1) for side in picture.size)
        return np.array(picture.resize((width, height), Image.Resampling.BILINEAR)), picture.size

    def extract(self, prepared: Sequence[_Prepared]) -> list[Regions]:
        return [self._regions(*one) for one in prepared]

    @torch.inference_mode()
    def _regions(self, pixels: NDArray[np.uint8], size: tuple[int, int]) -> Regions:
        found = self._detect(torch.from_numpy(pixels).to(self._device).permute(2, 0, 1).float())
        name, (fewest, most) = self.identity["name"], self.identity["regions"]
        kept = best_boxes(found.scores, fewest, most)
        if len(kept) < fewest and not self._warned:
            self._warned = True
            logging.getLogger(__name__).warning(
                f"{name} proposes only {len(kept)} boxes in a picture of {size[0]} by {size[1]} "
                f"pixels. Such pictures get fewer than {fewest} regions."
            )
        boxes = found.unit_boxes[kept].clip(0, 1) * np.array(size * 2, np.float32)
        return Regions(as_half(found.features[kept], name), boxes)
