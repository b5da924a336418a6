"""Extract regions with DETR: a query's box, with the decoder's last state as its features."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.common.matmul import freeze
from paracap.data_shards.extractors import pretrained
from paracap.data_shards.extractors.detector import Candidates, Detector


class DetrExtractor(Detector):
    def __init__(
        self, name: str, resolution: int | None, regions: tuple[int, int] | None, device: str | None
    ) -> None:
        with pretrained.model_folder(name) as folder:
            model = pretrained.load_transformers(
                "DetrForObjectDetection", folder, config=_config(folder)
            )
            settings = pretrained.picture_settings(folder)
            size, mean, std = settings["size"], settings["image_mean"], settings["image_std"]
            resolution = resolution or (size if isinstance(size, int) else _short_side(size))
        super().__init__(
            pretrained.lasting_name(name), resolution, regions, model.config.num_queries, device
        )
        self.identity |= {
            "kind": "detr",
            "weights": pretrained.weights_hash(model),
            "mean": mean,
            "std": std,
            "feature_size": model.config.d_model,
        }
        self._model = model
        freeze(model, self._device)
        self._mean, self._std = torch.tensor([mean, std], device=self._device)[:, :, None, None]

    def _detect(self, pixels: Tensor) -> Candidates:
        output = self._model(((pixels / 255 - self._mean) / self._std)[None])
        centres, sides = output.pred_boxes[0].split(2, dim=1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=1)
        # The last class is "no object". DETR learns to find each object once, so it needs no NMS.
        scores = output.logits[0].softmax(dim=1)[:, :-1].amax(dim=1)
        parts = output.last_hidden_state[0], boxes, scores
        return Candidates(*(part.cpu().numpy() for part in parts))


def _short_side(size: dict[str, int]) -> int:
    return size.get("shortest_edge") or min(filter(None, size.values()))


def _config(folder: Path) -> Any:
    """Load the config with its backbone spelt out, which transformers would seek on the hub."""
    from transformers import DetrConfig

    settings = json.loads((folder / pretrained.CONFIG).read_bytes())
    name, options = settings.pop("backbone", None), settings.pop("backbone_kwargs", None) or {}
    backbone = settings.get("backbone_config") or {
        "model_type": "timm_backbone",
        "backbone": name or "resnet50",
        "out_indices": options.get("out_indices", [1, 2, 3, 4]),
        "output_stride": 16 if settings.get("dilation") else None,
    }
    from_timm = backbone["model_type"] == "timm_backbone" and ":" not in backbone["backbone"]
    if not from_timm and backbone["model_type"] != "resnet":
        raise ValueError("its backbone is neither a ResNet nor one of timm's own")
    backbone["use_pretrained_backbone"] = settings["use_pretrained_backbone"] = False
    return DetrConfig.from_dict(settings | {"backbone_config": backbone})
