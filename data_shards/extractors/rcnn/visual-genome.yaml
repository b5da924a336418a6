# The ResNet-101 Faster R-CNN of bottom-up attention, as it was trained on Visual Genome in Caffe.
MODEL:
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]
  BACKBONE:
    NAME: build_ceil_pool_resnet_backbone
  RESNETS:
    DEPTH: 101
  ANCHOR_GENERATOR:
    SIZES: [[64, 128, 256, 512]]
  RPN:
    CONV_DIMS: [512]
    PRE_NMS_TOPK_TEST: 6000
  ROI_HEADS:
    NAME: DilatedRes5ROIHeads
    NUM_CLASSES: 1600
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIPool
