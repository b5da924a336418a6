"""The vision side of a vision-language model, as an extractor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from paracap.data_shards.common.devices import choose_device, extracting
from paracap.data_shards.common.matmul import freeze
from paracap.data_shards.extractors.base import VISION_LANGUAGE, as_half
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.data_shards.extractors.vision_language.families import Family
from paracap.data_shards.extractors.vision_language.geometry import picture_geometry
from paracap.data_shards.extractors.vision_language.picture_size import set_picture_size
from paracap.data_shards.format.records import Identity, PictureLayout, Regions

_GPU_BATCH = 8
_VISION_INPUTS = ("pixel_values", "pixel_attention_mask", "image_grid_thw")
_LONGEST_SHAPE = 100  # Times the short side. Qwen's processor refuses thinner pictures.


@dataclass(frozen=True)
class ProcessedPicture:
    inputs: dict[str, Tensor]  # For `get_image_features`.
    layout: PictureLayout


def process_picture(processor: Any, picture: Image.Image) -> ProcessedPicture:
    """Have the model's own processor prepare a picture, and say which tokens stand for it."""
    if max(picture.size) > _LONGEST_SHAPE * min(picture.size):
        least = max(picture.size) // _LONGEST_SHAPE + 1
        picture = picture.resize((max(picture.width, least), max(picture.height, least)))
    found = processor(
        text=processor.image_token, images=[picture], add_special_tokens=False, return_tensors="pt"
    )
    tokens = found["input_ids"][0].tolist()
    # White space around them would merge with the prompt's, so it is left to the prompt.
    special = special_ids(processor.tokenizer)
    places = [place for place, token in enumerate(tokens) if token in special]
    layout = PictureLayout(tokens=tokens[places[0] : places[-1] + 1], grid=None)
    if "image_grid_thw" in found:
        patches = found["image_grid_thw"][0, 1:]
        layout["grid"] = (patches // processor.image_processor.merge_size).tolist()
    return ProcessedPicture({key: found[key] for key in _VISION_INPUTS if key in found}, layout)


def join_pictures(pictures: Sequence[ProcessedPicture], family: Family) -> dict[str, Tensor]:
    """Batch pictures. Those with tiles may have different numbers, and so share one row."""
    axis = int(family.sizing == "tiles")
    return {
        key: torch.cat([one.inputs[key] for one in pictures], axis) for key in pictures[0].inputs
    }


def picture_vectors(network: Any, inputs: dict[str, Tensor], counts: list[int]) -> list[Tensor]:
    """Run the vision side, and return [tokens, feature size] for pictures of `counts` tokens."""
    found = network.get_image_features(**inputs, return_dict=True)
    arrays = [found.pooler_output, *(getattr(found, "deepstack_features", None) or ())]
    flat = [torch.cat(list(by_picture)) for by_picture in arrays]
    return list(torch.cat([array.to(flat[0].device) for array in flat], 1).split(counts))


def special_ids(tokenizer: Any) -> set[int]:
    return {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}


class VisionTower:
    """Gives the vectors that the language model reads in place of a picture's tokens.

    Only its own weights are loaded, and only at the first picture,
    so comparing identities costs little.
    """

    def __init__(
        self, checkpoint: Checkpoint, resolution: int | None, tiles: bool, device: str | None = None
    ) -> None:
        self._checkpoint, self._device = checkpoint, choose_device(device)
        self._processor, self._lock = checkpoint.load_processor(), Lock()
        config = checkpoint.load_config()
        self._picture_id = config.image_token_id
        geometry = picture_geometry(config, checkpoint.family, resolution, tiles)
        self.identity: Identity = {
            "kind": VISION_LANGUAGE,
            "name": checkpoint.name,
            "resolution": set_picture_size(self._processor, checkpoint, resolution, tiles),
            "tiles": tiles,
            "feature_size": geometry.feature_size,
            "boxes": False,
            "weights": checkpoint.weights_hash(vision_only=True),
        }
        self.batch = _GPU_BATCH if self._device.type == "cuda" and not tiles else 1

    @cached_property
    def _network(self) -> Any:
        from paracap.data_shards.extractors.vision_language.base_weights import BaseWeights

        skeleton = self._checkpoint.skeleton()
        stored, network = BaseWeights(self._checkpoint, skeleton), skeleton.model
        delattr(network, self._checkpoint.family.language_module)
        for weight in network.parameters():
            stored.fill(weight, torch.float32, self._device)
        freeze(network, self._device)
        return network

    def prepare(self, picture: Image.Image) -> ProcessedPicture:
        with self._lock:  # A tokenizer must not be called from two threads at once.
            return process_picture(self._processor, picture)

    def extract(self, prepared: Sequence[ProcessedPicture]) -> list[Regions]:
        network, joined = self._network, join_pictures(prepared, self._checkpoint.family)
        inputs = {key: value.to(self._device) for key, value in joined.items()}
        counts = [one.layout["tokens"].count(self._picture_id) for one in prepared]
        with torch.inference_mode(), extracting(self._device):
            found = picture_vectors(network, inputs, counts)
        regions = []
        for one, own in zip(prepared, found, strict=True):
            vectors = as_half(own.float().cpu().numpy(), self._checkpoint.name)
            regions.append(Regions(vectors, np.zeros((len(vectors), 4), np.float32), one.layout))
        return regions
