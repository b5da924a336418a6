"""Captioning a split from its stored features, and scoring it as one corpus."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paracap.data_shards.common.files import write_text
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.records import ImageId, Regions, Sample
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.inference.generation import from_regions, require_sentences
from paracap.trainer.metrics.scoring import Scores, score_captions
from paracap.trainer.metrics.style import novel_share, style_of

SEARCHED_FOR_COPIES = 1_000_000  # Training images.


@dataclass(frozen=True)
class Captioned:
    id: ImageId
    file: str
    caption: str
    references: list[str]


def caption_samples(
    models: Sequence[TrainedModel], samples: Iterable[Sample], decoding: Decoding
) -> Iterator[Captioned]:
    waiting: deque[Sample] = deque()  # Read, but not yet captioned.

    def pictures() -> Iterator[list[Regions]]:
        for sample in samples:
            assert sample.regions is not None
            waiting.append(replace(sample, regions=None))
            yield [sample.regions] * len(models)

    for found in from_regions(models, pictures(), decoding):
        sample = waiting.popleft()
        best, *_ = require_sentences(found, sample.file or sample.id)
        yield Captioned(sample.id, sample.file, best.text, sample.captions)


def caption_split(
    models: Sequence[TrainedModel], split: Split, positions: Sequence[int], decoding: Decoding
) -> Iterator[Captioned]:
    with Progress("Captioning", len(positions), "images") as progress:
        for image in caption_samples(models, split.stored(positions, True), decoding):
            progress.advance()
            yield image


def score_captioned(
    images: Sequence[Captioned], dataset: Dataset | None = None, **options: bool
) -> Scores:
    """Score captions with the `options` of `score_captions`, and their novelty in `dataset`."""
    if not all(image.references for image in images):
        return Scores(
            {}, {"Every score with references": "the split has no captions to score against."}
        )
    captions = [image.caption for image in images]
    scores = score_captions(captions, [image.references for image in images], **options)
    values = scores.values | style_of(captions)
    if dataset and "train" in dataset.manifest.splits:
        samples = dataset.split("train").texts(SEARCHED_FOR_COPIES)
        values["novel"] = novel_share(captions, (text for s in samples for text in s.captions))
    return Scores(values, scores.missing)


def _results_text(images: Sequence[Captioned]) -> str:
    rows = (json.dumps({"image_id": image.id, "caption": image.caption}) for image in images)
    return "[" + ",\n".join(rows) + "]\n"


def write_results(images: Sequence[Captioned], path: Path) -> None:
    """Write the captions as COCO results JSON."""
    write_text(path, _results_text(images))


def free_results_path(images: Sequence[Captioned], folder: Path, split: str) -> Path:
    """Find a name for these results under which they replace no others."""
    path, number, content = folder / f"results-{split}.json", 1, _results_text(images).encode()
    while path.exists() and path.read_bytes() != content:
        number += 1
        path = folder / f"results-{split}-{number}.json"
    return path
