"""The public way to use a trained model."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, overload

from PIL import Image

from data_shards.extractors import restore_extractor
from data_shards.extractors.base import EXTRACTION_BATCH, Extractor
from data_shards.pictures import open_picture, to_rgb
from data_shards.records import Regions
from trainer.inference.generation import Candidate, batched, from_regions
from trainer.inference.locations import find_model
from trainer.inference.model_folder import TrainedModel, load_model

Photo = str | os.PathLike[str] | Image.Image


class Captioner:
    """Captions photos. The options of decoding are those of `paracap caption`."""

    def __init__(self, model: TrainedModel, extractor: str | None = None) -> None:
        self._model, self._extractor_name = model, extractor

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | None = None,
        extractor: str | None = None,
    ) -> "Captioner":
        """`path` is a model or a run. `extractor` is a folder with the extractor's weights."""
        return cls(load_model(find_model(Path(path), "caption"), device), extractor)

    @overload
    def caption(self, photos: Photo, **options: Any) -> str: ...

    @overload
    def caption(self, photos: Iterable[Photo], **options: Any) -> list[str]: ...

    def caption(self, photos: Photo | Iterable[Photo], **options: Any) -> str | list[str]:
        """A caption for each photo, or one caption for one photo."""
        captions = [found[0].text for found in self.candidates(photos, **options)]
        return captions[0] if _is_one(photos) else captions

    def candidates(self, photos: Photo | Iterable[Photo], **options: Any) -> list[list[Candidate]]:
        """For each photo, its `n_best` captions with their log-probabilities."""
        decoding = self._model.decoding.changed(**options)
        several: Any = [photos] if _is_one(photos) else photos
        return list(from_regions(self._model, self._regions(several), decoding))

    @cached_property
    def _extractor(self) -> Extractor:
        device = str(self._model.device)
        return restore_extractor(self._model.extractor, device, self._extractor_name)

    def _regions(self, photos: Iterable[Photo]) -> Iterator[Regions]:
        pictures = (
            to_rgb(photo) if isinstance(photo, Image.Image) else open_picture(Path(photo))
            for photo in photos
        )
        prepared = (self._extractor.prepare(picture) for picture in pictures)
        for batch in batched(prepared, EXTRACTION_BATCH):
            yield from self._extractor.extract(batch)


def _is_one(photos: object) -> bool:
    return isinstance(photos, str | os.PathLike | Image.Image)
