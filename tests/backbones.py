"""Tiny backbones with seeded weights, saved as the hub stores the real ones."""

import json

import timm
import torch
import transformers

_LAYERS = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
_VIT = {**_LAYERS, "image_size": 32, "patch_size": 8}
_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]


def save_backbone(family, folder, seed=0):
    torch.manual_seed(seed)
    if family.startswith("timm-"):
        model = timm.create_model(family.removeprefix("timm-"))
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
        return model.eval()
    if family == "resnet":
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**_RESNET))
    elif family == "vit":
        model = transformers.ViTForImageClassification(transformers.ViTConfig(**_VIT))
    elif family == "dinov2":
        model = transformers.Dinov2Model(transformers.Dinov2Config(**_VIT))
    elif family == "detr":
        model = _detr(transformers.ResNetConfig(**_RESNET, out_features=["stage2"]))
    elif family == "detr-timm":
        named = {"backbone": "test_resnet", "out_indices": [1, 2, 3, 4]}
        model = _detr(transformers.TimmBackboneConfig(**named, use_pretrained_backbone=False))
    else:
        config = transformers.SiglipConfig(vision_config=_VIT, text_config=_LAYERS)
        model = transformers.SiglipModel(config)
    model.save_pretrained(folder)
    settings = {"size": {"height": 32, "width": 32}, "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model.eval()


def _detr(backbone):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=40,
        num_labels=3,
        init_std=0.5,  # With the usual small weights, all queries would give the same box.
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
    )
    return transformers.DetrForObjectDetection(config)
