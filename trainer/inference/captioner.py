"""The public way to use a trained model."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.extractors import DEFAULT_EXTRACTOR, restore_extractors
from paracap.data_shards.extractors.base import PICTURES, Extractor
from paracap.data_shards.extractors.judge import (
    NO_JUDGE,
    Judge,
    Vectors,
    own_judge,
    picture_vectors,
)
from paracap.data_shards.extractors.pictures import WholePictures
from paracap.data_shards.format.pictures import open_picture, to_rgb
from paracap.data_shards.format.records import Regions
from paracap.trainer.artifacts.model_folder import load_captioners
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.inference.confidence import confidence_of
from paracap.trainer.inference.generation import Candidate, batched, from_regions, require_sentences

__all__ = ["Candidate", "Captioner", "Photo"]

AnyPath = str | os.PathLike[str]
Photo = AnyPath | Image.Image
_JUDGED_AT_ONCE = 16


class Captioner:
    """Captions photos. The options of decoding are those of `paracap caption`."""

    def __init__(
        self,
        models: list[TrainedModel],
        extractor: str | None = None,
        weights: AnyPath | None = None,
        judge: str | None = None,
    ) -> None:
        self._models, self._extractor_name, self._judge_name = models, extractor, judge
        self._weights = None if weights is None else Path(weights)

    @classmethod
    def load(
        cls,
        path: AnyPath | Iterable[AnyPath],
        *,
        device: str | None = None,
        extractor: str | None = None,
        weights: AnyPath | None = None,
        judge: str | None = None,
    ) -> "Captioner":
        """`path` is a model or a run, or several for an ensemble. `extractor` is a folder with the
        extractor's weights, and `weights` the checkpoint of a detectron2 one. `judge` names the
        SigLIP for confidences."""
        paths = [path] if isinstance(path, str | os.PathLike) else path
        return cls(load_captioners(list(map(Path, paths)), device), extractor, weights, judge)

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
        found = enumerate(self.stream(photos, **options))
        return [require_sentences(some, f"photo {number}") for number, some in found]

    def stream(
        self, photos: Photo | Iterable[Photo], confidence: bool = False, **options: Any
    ) -> Iterator[list[Candidate]]:
        """Yield each photo's candidates, and read the photos only a batch at a time."""
        decoding, extractors = self.defaults.changed(**options), self._extractors
        judged = None  # The key of the extractor that gives the judge's vectors.
        if judge := self._judge if confidence else None:
            judged = next((k for k, e in extractors.items() if judge.has_made(e.identity)), "judge")
            extractors = {judged: extractors.get(judged) or judge.extractor} | extractors
        keys = list(map(_key, self._models))
        vectors: deque[Vectors] = deque()  # Of the photos that are read, but not yet captioned.

        def for_models(found: dict[str, Regions]) -> list[Regions]:
            if judged:
                vectors.append(picture_vectors([found[judged]]))
            return [found[key] for key in keys]

        several: Any = [photos] if _is_one(photos) else photos
        regions = map(for_models, _regions(several, extractors))
        for some in batched(from_regions(self._models, regions, decoding), _JUDGED_AT_ONCE):
            cosines: list[Any] = [None] * len(some)
            if judge:
                pictures = np.concatenate([vectors.popleft() for _ in some])
                texts = [found[0].text if found else "" for found in some]
                cosines = judge.cosines(texts, pictures).tolist()
            for found, cosine in zip(some, cosines, strict=True):
                if confidence and found:
                    found[0] = self._with_confidence(found[0], cosine)
                yield found

    def _with_confidence(self, caption: Candidate, cosine: float | None) -> Candidate:
        tokens = len(self._models[0].tokenizer.encode(caption.text)) + 1
        return replace(caption, confidence=confidence_of(caption.log_probability, tokens, cosine))

    @cached_property
    def _judge(self) -> Judge | None:
        """By default it is the model's own extractor if that is a SigLIP, which costs least."""
        own = (own_judge(one.identity) for one in self._extractors.values())
        name = self._judge_name or next(filter(None, own), DEFAULT_EXTRACTOR)
        try:
            return None if name == NO_JUDGE else Judge(name, str(self._models[0].device))
        except UserError as error:
            fix = f"With --judge {NO_JUDGE}, the confidence comes from the model alone."
            raise UserError(f"{error} {fix}") from None

    @cached_property
    def _extractors(self) -> dict[str, Extractor]:
        """Members of an ensemble share an extractor where they can."""
        identities = {_key(m): m.extractor for m in self._models if _key(m) != PICTURES}
        place = (str(self._models[0].device), self._extractor_name, self._weights)
        restored = restore_extractors([*identities.values()], *place) if identities else []
        extractors = dict(zip(identities, restored, strict=True))
        return {_key(m): extractors.get(_key(m)) or WholePictures() for m in self._models}


def _regions(
    photos: Iterable[Photo], extractors: dict[str, Extractor]
) -> Iterator[dict[str, Regions]]:
    pictures = (
        to_rgb(photo) if isinstance(photo, Image.Image) else open_picture(Path(photo))
        for photo in photos
    )
    prepared = (
        {key: one.prepare(picture) for key, one in extractors.items()} for picture in pictures
    )
    for batch in batched(prepared, max(one.batch for one in extractors.values())):
        found = [one.extract([ready[key] for ready in batch]) for key, one in extractors.items()]
        yield from (dict(zip(extractors, each, strict=True)) for each in zip(*found, strict=True))


def _key(model: TrainedModel) -> str:
    """Name a model's extractor. A pretrained model has its vision side within it."""
    return PICTURES if model.spec.kind == "pretrained" else fingerprint(model.extractor)


def _is_one(photos: object) -> bool:
    return isinstance(photos, str | os.PathLike | Image.Image)
