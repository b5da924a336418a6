"""Detectors with seeded weights, made and run by detectron2 alone: what ours must equal."""

import pickle

import numpy as np
import torch
import yaml
from detectron2 import model_zoo
from detectron2.config import get_cfg
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import build_model
from torch import nn

from tests.extraction import noise, slow_selection

CONFIGS = {
    "c4": "COCO-Detection/faster_rcnn_R_50_C4_3x.yaml",
    "fpn": "COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml",
    "dc5": "COCO-Detection/faster_rcnn_R_50_DC5_3x.yaml",
    "mask": "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_3x.yaml",
    "genome": "visual-genome",
}
NARROW = {
    "RESNETS": {"RES2_OUT_CHANNELS": 16, "WIDTH_PER_GROUP": 4, "STEM_OUT_CHANNELS": 8},
    "FPN": {"OUT_CHANNELS": 16},
    "ROI_BOX_HEAD": {"FC_DIM": 48},
    "ROI_MASK_HEAD": {"CONV_DIM": 4},
    "PIXEL_STD": [57.375, 57.12, 58.395],
}
SHORT_SIDE, LONG_SIDE = 240, 400
_GENOME = {
    "PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
    "RESNETS.DEPTH": 101,
    "ANCHOR_GENERATOR.SIZES": [[64, 128, 256, 512]],
    "RPN.CONV_DIMS": [512],
    "ROI_HEADS.NUM_CLASSES": 1600,
    "ROI_BOX_HEAD.POOLER_TYPE": "ROIPool",
}


def library_model(name, narrow=None):
    config = get_cfg()
    config.merge_from_file(model_zoo.get_config_file(CONFIGS["c4"] if "." not in name else name))
    for key, value in _GENOME.items() if name == "visual-genome" else ():
        config.merge_from_list([f"MODEL.{key}", value])
    config.merge_from_other_cfg(type(config)({"MODEL": narrow or {}}))
    config.merge_from_list(["MODEL.DEVICE", "cpu", "MODEL.RPN.POST_NMS_TOPK_TEST", 300])
    torch.manual_seed(0)
    model = build_model(config).eval().requires_grad_(False)
    if name == "visual-genome":
        _make_like_caffe(model)
    # With the initial norms, activations grow until no proposal is left.
    for path, norm in model.named_modules():
        if isinstance(norm, FrozenBatchNorm2d):
            norm.weight.uniform_(0.8, 1.2).mul_(0.2 if "conv3" in path else 1)
            norm.running_mean.normal_(0, 0.1)
    return model


def save_like_the_zoo(model, path, **extras):
    arrays = {name: weight.numpy() for name, weight in model.state_dict().items()} | extras
    path.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}))
    return path


class SeededDetector:
    def __init__(self, kind, folder):
        self.model = library_model(CONFIGS[kind], NARROW)
        # A classifier that is sure of some boxes and not of others, so that selection matters.
        _, features, _ = self._forward(noise(300, 240))
        classifier = self.model.roi_heads.box_predictor.cls_score
        spread = 2.5 if kind == "genome" else 1.5
        classifier.weight *= spread / ((features - features.mean(0)) @ classifier.weight.T).std()
        classifier.bias.copy_(-classifier.weight @ features.mean(0))

        self.config = folder / "narrow.yaml"
        self.config.write_text(yaml.dump({"_BASE_": CONFIGS[kind], "MODEL": NARROW}))
        extras = {"proposal_generator.anchor_generator.cell_anchors.0": np.ones((15, 4))}
        if kind == "genome":
            extras["roi_heads.box_predictor.attr_score.weight"] = np.ones((401, 32))
        self.weights = save_like_the_zoo(self.model, folder / "model_final.pkl", **extras)

    def regions(self, picture, fewest, most):
        boxes, features, scores = self._forward(picture)
        kept = slow_selection(boxes, scores[:, :-1], fewest, most)
        return features[kept], boxes[kept]

    def _forward(self, picture):
        """Listens to a whole forward pass, fed as the library's DefaultPredictor feeds it."""
        pixels, heard = np.array(picture)[:, :, ::-1], {}
        resized = (
            ResizeShortestEdge(SHORT_SIDE, LONG_SIDE).get_transform(pixels).apply_image(pixels)
        )

        def listen(module, given, made):
            heard[module] = given[0], made[0]

        parts = self.model.proposal_generator, self.model.roi_heads.box_predictor
        with parts[0].register_forward_hook(listen), parts[1].register_forward_hook(listen):
            self.model([{"image": torch.tensor(resized.astype("float32")).permute(2, 0, 1)}])
        (_, (proposals,)), (features, logits) = heard[parts[0]], heard[parts[1]]
        boxes = proposals.proposal_boxes
        boxes.scale(picture.width / resized.shape[1], picture.height / resized.shape[0])
        return boxes.tensor, features, logits.softmax(1)


def _make_like_caffe(model):
    """By changing a stock model, which is not how Paracap does it."""
    stem, res5 = model.backbone.stem, model.roi_heads.res5
    stem.forward = nn.Sequential(stem.conv1, nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)).forward
    res5[0].conv1.stride = res5[0].shortcut.stride = (1, 1)
    for block in res5:
        block.conv2.padding = block.conv2.dilation = (2, 2)
