"""Use a Faster R-CNN's proposals as regions, built from a user's files or a model's record."""

import warnings
from pathlib import Path

import numpy as np
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import DAMAGED_RECORD
from paracap.data_shards.extractors.detector import Candidates, Detector
from paracap.data_shards.extractors.pretrained import lasting_name
from paracap.data_shards.extractors.rcnn import INSTALL, checkpoint, library_folder
from paracap.data_shards.extractors.rcnn.config import Settings, read_settings
from paracap.data_shards.extractors.selection import MOST_OVERLAP, surviving_scores
from paracap.data_shards.format.records import Identity

SHORT_SIDE = 600


class RcnnExtractor(Detector):
    def __init__(
        self,
        name: str,
        settings: Settings,
        weights: Path | checkpoint.Weights,
        resolution: int | None,
        regions: tuple[int, int] | None,
        device: str | None,
        expected_sha256: str | None = None,
    ) -> None:
        # These are about detectron2's code, and users can do nothing about them.
        warnings.filterwarnings("ignore", "torch.meshgrid: in an|`torch.jit.script` is deprecated")
        try:
            from paracap.data_shards.extractors.rcnn.network import PROPOSALS, FasterRCNN
        except (ImportError, AttributeError) as error:  # It was built for other libraries.
            raise UserError(f"detectron2 does not load ({error}). {INSTALL}") from None

        super().__init__(name, resolution or SHORT_SIDE, regions, PROPOSALS, device)
        self._network = FasterRCNN(settings, name)
        model, named = self._network.model, isinstance(weights, Path)
        found = checkpoint.read_weights(weights) if isinstance(weights, Path) else weights
        misfit = f"{weights if named else 'The recorded checkpoint'} does not fit {name}"
        needed = checkpoint.needed_weights(found, model.state_dict(), misfit)
        model.load_state_dict(needed, strict=False)
        model.to(self._device)
        self.identity |= {
            "kind": "detectron2",
            "weights": checkpoint.weights_sha256(needed),
            "config": self._network.settings,
            "proposals": PROPOSALS,
            "most_overlap": MOST_OVERLAP,
            "feature_size": self._network.feature_size,
        }
        if named and expected_sha256 in (None, self.identity["weights"]):
            checkpoint.keep_copy(needed, self.identity["weights"])

    @classmethod
    def from_files(
        cls,
        name: str,
        weights: Path | None,
        resolution: int | None,
        regions: tuple[int, int] | None,
        device: str | None,
    ) -> "RcnnExtractor":
        library_folder()
        settings = read_settings(name)
        if weights is None:
            raise UserError(f"{name} is a detectron2 config. Name its checkpoint with --weights.")
        return cls(lasting_name(name), settings, weights, resolution, regions, device)

    @classmethod
    def restore(
        cls, identity: Identity, weights: Path | None, device: str | None
    ) -> "RcnnExtractor":
        library_folder()
        name, sha256, settings = identity["name"], identity.get("weights"), identity.get("config")
        if not isinstance(sha256, str) or not isinstance(settings, dict):
            raise UserError(DAMAGED_RECORD)
        source = weights or checkpoint.read_copy(sha256)
        if source is None:
            raise UserError(
                f"The model's regions come from {name}, whose weights are not on this machine yet. "
                "Give --weights the checkpoint that `paracap shards` was given."
            )
        resolution, regions = identity.get("resolution"), identity.get("regions")
        return cls(name, settings, source, resolution, regions, device, sha256)

    def _detect(self, pixels: Tensor) -> Candidates:
        maps, proposals = self._network.propose(pixels)
        if not len(proposals):
            raise UserError(
                f"{self.identity['name']} proposes no boxes, as happens with untrained weights or "
                "a wrong PIXEL_STD. Give a trained checkpoint, with its own config."
            )
        features, scores = (part.cpu().numpy() for part in self._network.describe(maps, proposals))
        boxes, (_, height, width) = proposals.cpu().numpy(), pixels.shape
        unit_boxes = boxes / np.array([width, height] * 2, np.float32)
        return Candidates(features, unit_boxes, surviving_scores(boxes, scores))
