"""The names of splits, and stable splits by image for captions that come without."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.format.records import CaptionedImage

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.05
UNLISTED = "unlisted"  # Flickr8k's pictures that are in none of its lists.
UNCAPTIONED = "uncaptioned"  # Pictures that are there to be captioned.
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_YEAR = re.compile(r"(?<=[a-z])20\d\d\Z")


def plain_split(word: object) -> str:
    """Return a split's name in lower case, and without a year as in Val2017."""
    return _YEAR.sub("", unicodedata.normalize("NFKC", str(word)[:40]).strip(" \t.").lower())


def split_word(word: object) -> str | None:
    """Return the split that a word names, if it names one."""
    return SPLIT_WORDS.get(plain_split(word))


def split_in_name(name: str) -> str | None:
    """Return the split in a name such as captions_train2017, if it has just one."""
    words = re.findall("[a-z]+", name.lower().replace("test-dev", "test"))
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def folder_of(path: Path) -> Path:
    return Path(os.path.abspath(path)).parent


def split_of_file(path: Path) -> str | None:
    """Return the split that a path such as train.csv or val/captions.csv names."""
    return split_in_name(path.stem) or split_in_path(f"{folder_of(path).name}/")


def split_in_path(file: str) -> str | None:
    """Return the split of the outermost folder that is named as one, such as train or val2017."""
    names = (folder.lower().rstrip("0123456789_-") for folder in file.split("/")[:-1])
    return next((SPLIT_WORDS[name] for name in names if name in SPLIT_WORDS), None)


def most_held_out(splits: Iterable[str]) -> str:
    """Return the split that keeps a picture which is in several: test, then val, then train."""
    return max(splits, key=(UNCAPTIONED, UNLISTED, "train", "val", "test").index)


def hold_out(images: Sequence[CaptionedImage], split: str, least: int = 1) -> int:
    """Move a share of the training pictures to `split`, and return how many were moved.

    A hash of its id decides for each picture. At least `least` are moved, but never the last.
    """
    training = [image for image in images if image.split == "train"]
    pictures: dict[object, list[CaptionedImage]] = {}  # Two ids may name one file.
    for image in [image for image in training if image.captions] or training:
        pictures.setdefault(image.location or image.file or image.id, []).append(image)
    groups = list(pictures.values())
    ids = (min(str(image.id) for image in group) for group in groups)
    draws = sorted((derive_seed("split", split, name) / 2**63, n) for n, name in enumerate(ids))
    drawn = sum(draw < HELD_OUT_SHARE for draw, _ in draws)
    count = min(max(drawn, least), len(draws) - 1)
    moved = [image for _, n in draws[:count] for image in groups[n]]
    for image in moved:
        image.split = split
    return len(moved)


def complete_splits(
    images: Sequence[CaptionedImage], anew: bool = False, least_val: int = 1, with_test: bool = True
) -> None:
    """Give every image a split, and see that training has something to validate on."""
    captioned = {image.split for image in images if image.captions}
    if not captioned and not anew and all(image.split for image in images):
        return  # They are there to be captioned.
    if captioned:
        for image in images:
            if image.split not in captioned and (anew or image.split == "val"):
                image.split = UNCAPTIONED
        images = [image for image in images if image.split != UNCAPTIONED]
    unsplit = [image for image in images if anew or image.split is None]
    for image in unsplit:
        image.split = "train"
    if len(unsplit) == len(images):
        val = hold_out(images, "val", least_val)
        test = hold_out(images, "test") if with_test else 0
        log.info(
            f"Made splits by image id: {len(images) - val - test:,} train, {val:,} val, "
            f"{test:,} test."
        )
        return
    if unsplit:
        log.info(f"{len(unsplit):,} images have no split, and join train.")
    if not any(image.split == "train" for image in images):
        log.warning("There is no train split. To train on these images, stop and add --new-splits.")
    if not any(image.split == "val" for image in images) and (
        val := hold_out(images, "val", least_val)
    ):
        log.info(f"There was no validation split, so {val:,} training images became val.")
