"""Merge several inputs into one data set, whatever their formats."""

import logging
import re
from collections import Counter
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers.reading import Reading, id_key
from paracap.data_shards.readers.splits import UNCAPTIONED, most_held_out
from paracap.data_shards.readers.tables.columns import is_picture_name

log = logging.getLogger(__name__)

# COCO's editions of 2014 and 2017 name one picture in two ways.
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})\.jpg")


class Merger:
    """Joins the images that several inputs know by one id or one file, and their captions."""

    def __init__(self) -> None:
        self._merged = Reading()
        self._by_id: dict[str, CaptionedImage] = {}
        self._file_names = _FileNameIndex()
        self._latest: list[CaptionedImage] = []  # What the last input added or changed.
        self._to_caption: list[CaptionedImage] = []  # From inputs with no captions at all.

    def add(self, found: Reading, path: Path) -> None:
        merged = self._merged
        merged.left_out += found.left_out
        merged.not_paraphrases += found.not_paraphrases
        merged.in_two_splits |= found.in_two_splits
        merged.text_only |= found.text_only
        merged.formats += [name for name in found.formats if name not in merged.formats]
        self._file_names.prepare(self._latest, found.images)
        self._latest = []
        blank = not found.left_out and not any(image.captions for image in found.images)
        texts: dict[int, set[str]] = {}
        for image in found.images:
            earlier = self._by_id.get(id_key(image.id))
            if earlier and _are_different_files(earlier, image) and image.id == image.file:
                earlier = self._rename(image)
            earlier = earlier or self._file_names.find(image)
            if earlier:
                self._join(earlier, image, path)
                known = texts.setdefault(id(earlier), set())
                known.update(() if known else earlier.captions)
                earlier.captions += [text for text in image.captions if text not in known]
                known.update(image.captions)
            else:
                merged.images.append(image)
            self._by_id[id_key(image.id)] = earlier or image
            self._latest.append(earlier or image)
            if blank:
                self._to_caption.append(earlier or image)

    def finish(self) -> Reading:
        merged = self._merged
        self._unify_splits_of_one_file()
        if twice := merged.in_two_splits:
            name, splits = next(iter(twice.items()))
            log.warning(
                f"{len(twice):,} {'set' if merged.text_only else 'picture'}(s) are in two splits, "
                f"such as {name} in {' and '.join(sorted(splits))}. Each stays only in the "
                f"held-out one (here {most_held_out(splits)}), so that no score is inflated."
            )
        taken = {None, "train", *(image.split for image in merged.images if image.captions)}
        apart = [i for i in self._to_caption if not i.captions and i.split in taken]
        for image in apart:
            image.split = UNCAPTIONED
        if apart:
            log.info(f"{len(apart):,} images without captions form the split '{UNCAPTIONED}'.")
        if merged.text_only and any(image.file for image in merged.images):
            log.warning("An input has no pictures, so the captions of all are used as text alone.")
        return merged

    def _rename(self, image: CaptionedImage) -> CaptionedImage | None:
        """Add parent folders to an image's name until no other picture has it.

        Return the earlier image of that name, if it turns out to be the same file.
        """
        assert image.location is not None
        parts = image.location.path.parts
        for length in range(image.file.count("/") + 2, len(parts) + 1):
            image.id = image.file = Path(*parts[-length:]).as_posix()
            earlier = self._by_id.get(id_key(image.id))
            if earlier is None or not _are_different_files(earlier, image):
                return earlier
        return None

    def _join(self, earlier: CaptionedImage, image: CaptionedImage, path: Path) -> None:
        if not _has_file_name(earlier) and _has_file_name(image):
            earlier.file = image.file
        elif _has_file_name(image) and not _same_picture(earlier, image):
            raise UserError(
                f"{path}: id {image.id} names both {earlier.file} and {image.file}. "
                "Give each picture its own id."
            )
        elif len(image.file) > len(earlier.file) and _one_ends_the_other(earlier, image):
            earlier.id = image.file if earlier.id == earlier.file else earlier.id
            earlier.file = image.file
        if earlier.id == earlier.file and image.id != image.file:
            earlier.id = image.id  # Results and features go by the id, where there is one.
        earlier.location = earlier.location or image.location
        self._merged.assign(earlier, image.split)

    def _unify_splits_of_one_file(self) -> None:
        """Put the images whose ids name one file into one split. They stay separate images."""
        counts = Counter(image.file for image in self._merged.images if not image.location)
        groups: dict[str, list[CaptionedImage]] = {}
        for image in self._merged.images:
            if image.file and counts[image.file] > 1:
                groups.setdefault(image.file, []).append(image)
        for group in groups.values():
            if splits := [image.split for image in group if image.split]:
                split = most_held_out(splits)
                for image in group:
                    self._merged.assign(image, split)


class _FileNameIndex:
    """Finds a picture that one input knows by an id, and another only by its file."""

    def __init__(self) -> None:
        self._by_file: dict[str, CaptionedImage] = {}
        self._by_name: dict[str, CaptionedImage | None] = {}
        self._later_names: Counter[str] = Counter()

    def prepare(self, earlier: list[CaptionedImage], later: list[CaptionedImage]) -> None:
        """Index the pictures of the last input, and count the file names of the next."""
        for image in earlier:
            self._by_file[id_key(image.file)] = image
            # 1.jpg is neither cats/1.jpg nor dogs/1.jpg when there are both.
            if self._by_name.setdefault(name := _name(image), image) is not image:
                self._by_name[name] = None
        self._later_names = Counter(map(_name, later) if self._by_file else ())

    def find(self, image: CaptionedImage) -> CaptionedImage | None:
        if not self._by_file or not image.file:
            return None
        earlier = self._by_file.get(id_key(image.file))
        if earlier is None and self._later_names[name := _name(image)] == 1:
            earlier = self._by_name.get(name)
        if earlier and (image.id == image.file or earlier.id == earlier.file):
            return earlier if _same_picture(earlier, image) else None
        return None


def _name(image: CaptionedImage) -> str:
    return id_key(image.file.rpartition("/")[2])


def _has_file_name(image: CaptionedImage) -> bool:
    return image.file != str(image.id) or is_picture_name(image.file)


def _are_different_files(one: CaptionedImage, other: CaptionedImage) -> bool:
    return bool(one.location and other.location and one.location != other.location)


def _one_ends_the_other(one: CaptionedImage, other: CaptionedImage) -> bool:
    shorter, longer = sorted((f"/{id_key(one.file)}", f"/{id_key(other.file)}"), key=len)
    return longer.endswith(shorter)


def _same_picture(one: CaptionedImage, other: CaptionedImage) -> bool:
    if _are_different_files(one, other):
        return False
    first, second = (_COCO_NAME.fullmatch(_name(image)) for image in (one, other))
    same_id = id_key(one.id) == id_key(other.id)
    return _one_ends_the_other(one, other) or bool(
        same_id and first and second and first[1] == second[1]
    )
