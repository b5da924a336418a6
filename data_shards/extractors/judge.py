"""A SigLIP as the judge of how well a sentence fits a picture."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import (
    ExtractorOptions,
    build_extractor,
    build_text_tower,
    check_text_tower,
)
from paracap.data_shards.extractors.base import Extractor
from paracap.data_shards.format.records import Identity, Regions

NO_JUDGE = "none"  # The name that turns it off.
Vectors = NDArray[np.float32]  # [items, size], each of unit length.


def own_judge(extractor: Identity) -> str | None:
    """Name the extractor if it is a SigLIP, whose features then hold each picture's vector."""
    if extractor["kind"] != "grid" or extractor.get("local"):
        return None
    if not os.path.isdir(name := extractor["name"]):
        return name if "siglip" in name.lower() and not name.startswith("timm/") else None
    with suppress(UserError):
        check_text_tower(name)
        return name
    return None


def picture_vectors(pictures: Sequence[Regions]) -> Vectors:
    """A backbone's first region is the whole picture."""
    return unit_length(np.stack([regions.features[0] for regions in pictures]))


def image_text_score(cosines: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scale cosines as CLIPScore does (Hessel et al., 2021)."""
    return 2.5 * cosines.clip(0)


def unit_length(vectors: NDArray[np.floating]) -> Vectors:
    wide = vectors.astype(np.float32)
    return wide / np.linalg.norm(wide, axis=1, keepdims=True).clip(1e-12)


class Judge:
    def __init__(self, name: str, device: str | None) -> None:
        self.name, self._device = name, device
        self._tower = build_text_tower(name, device)
        self.weights: str = self._tower.identity["picture_weights"]

    def has_made(self, extractor: Identity) -> bool:
        """Say whether an extractor's features hold this judge's vectors of the pictures."""
        return extractor["kind"] == "grid" and extractor.get("weights") == self.weights

    @cached_property
    def extractor(self) -> Extractor:
        return build_extractor(ExtractorOptions(self.name), self._device)

    def sentence_vectors(self, sentences: Sequence[str]) -> Vectors:
        places = {text: number for number, text in enumerate(dict.fromkeys(sentences))}
        texts, size = list(places), self._tower.batch
        found = [self._tower.embed(texts[at : at + size]) for at in range(0, len(texts), size)]
        return unit_length(np.concatenate(found))[[places[text] for text in sentences]]

    def cosines(self, sentences: Sequence[str], pictures: Vectors) -> NDArray[np.float32]:
        """Return the cosine of each sentence with the picture in its row."""
        return (self.sentence_vectors(sentences) * pictures).sum(1)
