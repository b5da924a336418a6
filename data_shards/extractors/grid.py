"""Extract regions from a backbone's grid: the whole picture first, then the cells row by row."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from paracap.data_shards.common.devices import choose_device, extracting
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.matmul import freeze
from paracap.data_shards.extractors.backbones import load_backbone
from paracap.data_shards.extractors.base import EXTRACTION_BATCH, as_half
from paracap.data_shards.extractors.pretrained import lasting_name, weights_hash
from paracap.data_shards.format.records import Identity, Regions

_Prepared = tuple[NDArray[np.uint8], tuple[int, int]]


class GridExtractor:
    batch = EXTRACTION_BATCH

    def __init__(self, name: str, resolution: int | None, grid: int, device: str | None) -> None:
        self._backbone = backbone = load_backbone(name, resolution)
        if backbone.resolution % backbone.stride:
            lower = max(backbone.resolution // backbone.stride, 1) * backbone.stride
            raise UserError(
                f"--resolution {backbone.resolution} is not a multiple of {name}'s patch size "
                f"{backbone.stride}. Take {lower} or {lower + backbone.stride}."
            )
        weights = weights_hash(backbone.module)
        self._device = choose_device(device)
        freeze(backbone.module, self._device)
        self._grid = grid
        side = backbone.resolution
        channels, cells = backbone.channels, side // backbone.stride
        if channels is None:
            _, channels, _, cells = self._run(np.zeros((1, side, side, 3), np.uint8))[0].shape
        if grid > cells:
            raise UserError(
                f"At {side} pixels {name} has {cells} cells a side, fewer than "
                f"--grid {grid}. Lower the grid or raise --resolution."
            )
        self._unit_boxes = _unit_boxes(grid, cells)
        self.identity: Identity = {
            "kind": "grid",
            "name": lasting_name(name),
            "weights": weights,
            "resolution": side,
            "resize": "bicubic, to a square",
            "mean": backbone.mean,
            "std": backbone.std,
            "grid": grid,
            "feature_size": channels,
            **backbone.identity,
        }

    def prepare(self, picture: Image.Image) -> _Prepared:
        # No crop: a caption may speak of anything in the picture.
        side = self._backbone.resolution
        return np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC)), picture.size

    def extract(self, prepared: Sequence[_Prepared]) -> list[Regions]:
        cells, summary = self._run(np.stack([pixels for pixels, _ in prepared]))
        pooled = nn.functional.adaptive_avg_pool2d(cells, self._grid).flatten(2).transpose(1, 2)
        joined = torch.cat([summary[:, None], pooled], 1).cpu().numpy()
        features = as_half(joined, self.identity["name"])
        return [
            Regions(rows, self._unit_boxes * np.array(size * 2, np.float32))
            for rows, (_, size) in zip(features, prepared, strict=True)
        ]

    @torch.inference_mode()
    def _run(self, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        """Run the backbone on `pixels`, which is [batch, side, side, 3]."""
        mean = torch.tensor(self._backbone.mean, device=self._device)
        std = torch.tensor(self._backbone.std, device=self._device)
        scaled = (torch.from_numpy(pixels).to(self._device) / 255 - mean) / std
        with extracting(self._device):
            cells, summary = self._backbone.forward(scaled.permute(0, 3, 1, 2))
        return cells.float(), summary.float()


def _unit_boxes(grid: int, side: int) -> NDArray[np.float32]:
    """Return the areas that adaptive pooling averages.

    They overlap unless `grid` divides `side`.
    """
    spans = [(i * side // grid / side, -(-(i + 1) * side // grid) / side) for i in range(grid)]
    cells = [(left, top, right, bottom) for top, bottom in spans for left, right in spans]
    return np.array([(0, 0, 1, 1), *cells], np.float32)
