"""The public way to use a trained model."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, overload

from PIL import Image

from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.extractors import restore_extractors
from paracap.data_shards.extractors.base import PICTURES, Extractor
from paracap.data_shards.extractors.pictures import WholePictures
from paracap.data_shards.format.pictures import open_picture, to_rgb
from paracap.data_shards.format.records import Regions
from paracap.trainer.artifacts.model_folder import load_captioners
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.inference.generation import Candidate, batched, from_regions

__all__ = ["Candidate", "Captioner", "Photo"]

AnyPath = str | os.PathLike[str]
Photo = AnyPath | Image.Image


class Captioner:
    """Captions photos. The options of decoding are those of `paracap caption`."""

    def __init__(
        self,
        models: list[TrainedModel],
        extractor: str | None = None,
        weights: AnyPath | None = None,
    ) -> None:
        self._models, self._extractor_name = models, extractor
        self._weights = None if weights is None else Path(weights)

    @classmethod
    def load(
        cls,
        path: AnyPath | Iterable[AnyPath],
        *,
        device: str | None = None,
        extractor: str | None = None,
        weights: AnyPath | None = None,
    ) -> "Captioner":
        """`path` is a model or a run, or several for an ensemble. `extractor` is a folder with the
        extractor's weights, and `weights` the checkpoint of a detectron2 one."""
        paths = [path] if isinstance(path, str | os.PathLike) else path
        return cls(load_captioners(list(map(Path, paths)), device), extractor, weights)

    @property
    def defaults(self) -> Decoding:
        return self._models[0].decoding

    @overload
    def caption(self, photos: Photo, **options: Any) -> str: ...

    @overload
    def caption(self, photos: Iterable[Photo], **options: Any) -> list[str]: ...

    def caption(self, photos: Photo | Iterable[Photo], **options: Any) -> str | list[str]:
        """Return a caption for each photo, or one caption for one photo."""
        captions = [found[0].text for found in self._candidates(photos, options)]
        return captions[0] if _is_one(photos) else captions

    @overload
    def candidates(self, photos: Photo, **options: Any) -> list[Candidate]: ...

    @overload
    def candidates(self, photos: Iterable[Photo], **options: Any) -> list[list[Candidate]]: ...

    def candidates(
        self, photos: Photo | Iterable[Photo], **options: Any
    ) -> list[Candidate] | list[list[Candidate]]:
        """Work as `caption` does, but give each photo its `n_best` candidates."""
        found = self._candidates(photos, options)
        return found[0] if _is_one(photos) else found

    def _candidates(
        self, photos: Photo | Iterable[Photo], options: dict[str, Any]
    ) -> list[list[Candidate]]:
        decoding = self.defaults.changed(**options)
        several: Any = [photos] if _is_one(photos) else photos
        return list(from_regions(self._models, self._regions(several), decoding))

    @cached_property
    def _extractors(self) -> dict[str, Extractor]:
        """Members of an ensemble share an extractor where they can."""
        identities = {_key(m): m.extractor for m in self._models if _key(m) != PICTURES}
        place = (str(self._models[0].device), self._extractor_name, self._weights)
        restored = restore_extractors([*identities.values()], *place) if identities else []
        extractors = dict(zip(identities, restored, strict=True))
        return {_key(m): extractors.get(_key(m)) or WholePictures() for m in self._models}

    def _regions(self, photos: Iterable[Photo]) -> Iterator[tuple[Regions, ...]]:
        pictures = (
            to_rgb(photo) if isinstance(photo, Image.Image) else open_picture(Path(photo))
            for photo in photos
        )
        prepared = (
            {key: one.prepare(picture) for key, one in self._extractors.items()}
            for picture in pictures
        )
        for batch in batched(prepared, max(one.batch for one in self._extractors.values())):
            found = {
                key: one.extract([ready[key] for ready in batch])
                for key, one in self._extractors.items()
            }
            yield from zip(*(found[_key(model)] for model in self._models), strict=True)


def _key(model: TrainedModel) -> str:
    """Name a model's extractor. A pretrained model has its vision side within it."""
    return PICTURES if model.spec.kind == "pretrained" else fingerprint(model.extractor)


def _is_one(photos: object) -> bool:
    return isinstance(photos, str | os.PathLike | Image.Image)
