"""Stable splits by image, for captions that come without."""

import logging
from collections.abc import Sequence

from data_shards.records import CaptionedImage
from data_shards.seeds import derive_seed

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.05


def _lot(image: CaptionedImage, split: str) -> float:
    return derive_seed("split", split, str(image.id)) / 2**63


def _hold_out(images: Sequence[CaptionedImage], split: str) -> int:
    """Move a share of the training images to `split`: at least one, and never the last."""
    training = sorted((i for i in images if i.split == "train"), key=lambda i: _lot(i, split))
    drawn = sum(_lot(image, split) < HELD_OUT_SHARE for image in training)
    count = max(min(max(drawn, 1), len(training) - 1), 0)
    for image in training[:count]:
        image.split = split
    return count


def complete_splits(images: Sequence[CaptionedImage], anew: bool = False) -> None:
    """Give every image a split, and see that training has something to validate on."""
    unsplit = [image for image in images if anew or image.split is None]
    for image in unsplit:
        image.split = "train"
    if len(unsplit) == len(images):
        val, test = _hold_out(images, "val"), _hold_out(images, "test")
        log.info(
            f"Made splits by image id: {len(images) - val - test:,} train, {val:,} val, "
            f"{test:,} test."
        )
        return
    if unsplit:
        log.info(f"{len(unsplit):,} images have no split, and join train.")
    if not any(image.split == "train" for image in images):
        log.warning("There is no train split. To train on these images, stop and add --new-splits.")
    if not any(image.split == "val" for image in images) and (val := _hold_out(images, "val")):
        log.info(f"There was no validation split, so {val:,} training images became val.")
