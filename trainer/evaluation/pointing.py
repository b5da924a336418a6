"""Measuring an alignment against annotated phrases."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate, chain

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.records import Sample
from paracap.data_shards.load.dataset import Split
from paracap.trainer.evaluation.aligner import Aligner, Weights
from paracap.trainer.evaluation.phrases import GroundedCaption, UnitBox

Boxes = NDArray[np.float32]  # [regions, 4], in fractions of the picture

BUCKETS, BUCKET_WIDTH = 20, 0.1
RASTER = 100  # Every picture counts as this many pixels a side.


@dataclass
class Pointing:
    """Counts hits in the pointing game, where a hit is a point inside one of a phrase's boxes."""

    images: int = 0
    phrases: int = 0
    best_region: float = 0
    random_region: float = 0  # The expectation, not a draw.
    picture_centre: float = 0
    pixels: NDArray[np.int64] = field(default_factory=lambda: np.zeros(BUCKETS, np.int64))

    def add_phrase(self, weights: Weights, regions: Boxes, boxes: list[UnitBox]) -> None:
        points = np.vstack([(regions[:, :2] + regions[:, 2:]) / 2, [0.5, 0.5]])[:, None]
        true = np.array(boxes)
        inside = (true[:, :2] <= points) & (points <= true[:, 2:])
        hits = np.asarray(np.any(np.all(inside, 2), 1))
        self.phrases += 1
        self.best_region += float(hits[weights.argmax()])
        self.random_region += float(hits[:-1].mean())
        self.picture_centre += float(hits[-1])

    def add_nouns(self, weights: Weights, regions: Boxes) -> None:
        """Add a caption's nouns' summed weights, [regions], to Wen et al.'s Figure 3."""
        places = (np.arange(RASTER) + 0.5) / RASTER
        across, down = (
            (regions[:, [a]] <= places) & (places < regions[:, [a + 2]]) for a in (0, 1)
        )
        totals = (down.T * weights) @ across
        buckets = np.ceil(totals[totals > 0] / BUCKET_WIDTH - 1e-5).clip(1, BUCKETS) - 1
        self.pixels += np.bincount(buckets.astype(np.int64), minlength=BUCKETS)


def measure_pointing(
    aligner: Aligner, split: Split, phrases_of: Callable[[Sample], list[GroundedCaption]]
) -> Pointing:
    found = Pointing()
    with Progress("Aligning", len(split), "images") as progress:
        for sample in split.stored(range(len(split)), True):
            progress.advance()
            captions = [caption for caption in phrases_of(sample) if caption.phrases]
            if captions:
                found.images += 1
                _measure_image(found, aligner, sample, captions)
    return found


def _measure_image(
    found: Pointing, aligner: Aligner, sample: Sample, captions: list[GroundedCaption]
) -> None:
    assert sample.regions is not None
    regions = sample.regions.unit_boxes(sample.size)
    encoded = [list(map(aligner.model.tokenizer.encode, caption.words)) for caption in captions]
    by_sentence = aligner.by_token(sample.regions, [list(chain(*words)) for words in encoded])
    for caption, words, weights in zip(captions, encoded, by_sentence, strict=True):
        starts, nouns = [0, *accumulate(map(len, words))], []
        for phrase in caption.phrases:
            by_word = [weights[starts[n] : starts[n + 1]] for n in phrase.words if words[n]]
            if by_word:  # A phrase of punctuation alone may have no tokens.
                found.add_phrase(np.concatenate(by_word).mean((0, 1)), regions, phrase.boxes)
                # With no tagger at hand, a phrase's last word stands in for its noun.
                nouns.append(by_word[-1][:, 0].mean(0))
        if nouns:
            found.add_nouns(np.sum(nouns, 0), regions)
