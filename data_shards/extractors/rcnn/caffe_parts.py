"""The two parts of the Visual Genome detector for which detectron2 has no setting."""

from typing import Any

from detectron2.modeling import BACKBONE_REGISTRY, ROI_HEADS_REGISTRY, build_resnet_backbone
from detectron2.modeling.backbone.resnet import BasicStem, BottleneckBlock, ResNet
from detectron2.modeling.roi_heads import Res5ROIHeads
from torch import Tensor, nn


class CeilPoolStem(BasicStem):  # type: ignore[misc]
    """A ResNet stem whose pooling rounds its size up, as Caffe's does. detectron2's pads."""

    def forward(self, pixels: Tensor) -> Tensor:
        hidden = self.conv1(pixels).relu_()
        if min(hidden.shape[2:]) == 1:  # A picture as thin as a line; torch refuses to pool it.
            hidden = nn.functional.pad(hidden, (0, 1, 0, 1))
        return nn.functional.max_pool2d(hidden, 3, stride=2, ceil_mode=True)


def build_ceil_pool_resnet_backbone(config: Any, shape: Any) -> nn.Module:
    backbone, resnet = build_resnet_backbone(config, shape), config.MODEL.RESNETS
    backbone.stem = CeilPoolStem(shape.channels, resnet.STEM_OUT_CHANNELS, resnet.NORM)
    return backbone


class DilatedRes5ROIHeads(Res5ROIHeads):  # type: ignore[misc]
    """A C4 head whose res5 has stride 1 and dilation 2. detectron2's ignores RES5_DILATION."""

    @classmethod
    def _build_res5_block(cls, config: Any) -> tuple[nn.Module, int]:
        resnet = config.MODEL.RESNETS
        width = 8 * resnet.RES2_OUT_CHANNELS
        blocks = ResNet.make_stage(
            BottleneckBlock,
            3,
            in_channels=width // 2,
            bottleneck_channels=8 * resnet.NUM_GROUPS * resnet.WIDTH_PER_GROUP,
            out_channels=width,
            num_groups=resnet.NUM_GROUPS,
            norm=resnet.NORM,
            dilation=2,
        )
        return nn.Sequential(*blocks), width


BACKBONE_REGISTRY.register(build_ceil_pool_resnet_backbone)
ROI_HEADS_REGISTRY.register(DilatedRes5ROIHeads)
