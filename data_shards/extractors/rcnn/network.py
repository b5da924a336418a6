"""Build a Faster R-CNN from settings, and run it as far as its boxes' features."""

import difflib
import json
from typing import Any

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.modeling.roi_heads import Res5ROIHeads
from detectron2.structures import Boxes
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.rcnn import VISUAL_GENOME
from paracap.data_shards.extractors.rcnn.caffe_parts import DilatedRes5ROIHeads
from paracap.data_shards.extractors.rcnn.config import Settings, flatten

PROPOSALS = 300
BOXES_AT_ONCE = 50  # All 300 would take 480 MB for each map of the Visual Genome head.

_OURS = {
    "MODEL.DEVICE": "cpu",
    "MODEL.WEIGHTS": "",
    "MODEL.MASK_ON": False,
    "MODEL.KEYPOINT_ON": False,
    "MODEL.RPN.POST_NMS_TOPK_TEST": PROPOSALS,
}
_SUPPORTED = {
    "MODEL.META_ARCHITECTURE": ["GeneralizedRCNN"],
    "MODEL.PROPOSAL_GENERATOR.NAME": ["RPN"],
    "MODEL.ROI_HEADS.NAME": ["Res5ROIHeads", "StandardROIHeads", DilatedRes5ROIHeads.__name__],
    "INPUT.FORMAT": ["BGR", "RGB"],
}


class FasterRCNN:
    def __init__(self, settings: Settings, name: str) -> None:
        config = _resolve(settings, name)
        defaults = _plain(get_cfg())
        # Without the defaults, it also builds in a version of the library that has other keys.
        self.settings = {
            key: value
            for key, value in _plain(config).items()
            if key not in _OURS and value != defaults[key]
        }
        self._reversed = config.INPUT.FORMAT == "BGR"
        try:
            # Initial weights must not move the caller's random numbers.
            with torch.random.fork_rng(devices=[]):
                self.model = build_model(config).eval().requires_grad_(False)
            maps, _ = self.propose(torch.zeros(3, 64, 64))
            self.feature_size = self.describe(maps, torch.tensor([[0.0, 0, 9, 9]]))[0].shape[1]
        except Exception as error:  # The library checks its settings with assertions of all kinds.
            raise UserError(f"detectron2 cannot run {name} ({error!r}). Mend it.") from None

    def propose(self, pixels: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return the feature maps and the boxes [proposals, 4] of RGB [3, height, width]."""
        model = self.model
        images = model.preprocess_image([{"image": pixels.flip(0) if self._reversed else pixels}])
        maps = model.backbone(images.tensor)
        (proposals,), _ = model.proposal_generator(images, maps)
        return maps, proposals.proposal_boxes.tensor

    def describe(self, maps: dict[str, Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return features [boxes, feature size] and non-background scores [boxes, classes]."""
        features = torch.cat([self._pool(maps, part) for part in boxes.split(BOXES_AT_ONCE)])
        predictor = self.model.roi_heads.box_predictor
        (scores,) = predictor.predict_probs(predictor(features), [boxes])
        return features, scores[:, :-1]

    def _pool(self, maps: dict[str, Tensor], boxes: Tensor) -> Tensor:
        heads = self.model.roi_heads
        if isinstance(heads, Res5ROIHeads):
            cells = heads.pooler([maps[key] for key in heads.in_features], [Boxes(boxes)])
            return heads.res5(cells).mean(dim=(2, 3))
        cells = heads.box_pooler([maps[key] for key in heads.box_in_features], [Boxes(boxes)])
        return heads.box_head(cells).flatten(1)


def _shapes_network(key: str) -> bool:
    return key.startswith("MODEL.") or key == "INPUT.FORMAT"


def _plain(config: Any) -> Settings:
    """Return a value as JSON would give it back, with lists for tuples."""
    flat = flatten(json.loads(json.dumps(config)))
    return {key: value for key, value in flat.items() if _shapes_network(key)}


def _resolve(settings: Settings, name: str) -> Any:
    config = get_cfg()
    known = _plain(config)
    for key, value in (settings | _OURS).items():
        if key in known:
            try:
                config.merge_from_list([key, value])
                json.dumps(value)
            except (ValueError, TypeError, AssertionError):
                raise UserError(
                    f"{name}: {key} cannot be {value!r}. Give a value like {known[key]!r}."
                ) from None
        elif _shapes_network(key):
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.9)
            fix = f"For the Visual Genome detector of a fork, take --extractor {VISUAL_GENOME}."
            raise UserError(
                f"{name}: detectron2 has no key {key}. "
                + (f"Did you mean {nearest[0]}?" if nearest else fix)
            )
    resolved = _plain(config)
    for key, choices in _SUPPORTED.items():
        if resolved[key] not in choices:
            raise UserError(
                f"{name} has {key}: {resolved[key]}, and Paracap needs {' or '.join(choices)}. "
                "Choose a Faster R-CNN, such as COCO-Detection/faster_rcnn_R_101_C4_3x.yaml."
            )
    return config
