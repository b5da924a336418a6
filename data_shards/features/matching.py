"""Match rows of features to images, by the images' ids or by their files' names."""

import logging
import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.features.base import Catalogue, Row, Rows, whole_number
from paracap.data_shards.format.records import CaptionedImage, ImageId, LeftOut
from paracap.data_shards.readers.reading import id_key
from paracap.data_shards.readers.tables.columns import is_picture_name

log = logging.getLogger(__name__)

_COCO_PREFIX = re.compile(r"^COCO_[a-z]+\d{4}_")

Matches = dict[ImageId, list[Row]]


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


def match_rows(
    images: Sequence[CaptionedImage], catalogue: Catalogue, way: str | None = None
) -> tuple[dict[ImageId, Rows], dict[ImageId, LeftOut]]:
    """Return the rows of each image that has some, and for each other image the reason.

    `way` is "id" or "file", if rows are to be matched only by that.
    """
    features = _match(images, catalogue.features, way)
    if not features:
        raise UserError(
            f"No features belong to an image of the captions. The features have names such as "
            f"{catalogue.features[0].name!r}, and the first image has the id {images[0].id!r} and "
            f"the file {images[0].file!r}. Name the features by id or by file."
        )
    boxes = _match(images, catalogue.boxes, way)
    matched, missing = {}, {}
    for image in images:
        rows, own_boxes = features.get(image.id, []), boxes.get(image.id, [])
        reason = _rivals(rows) or _rivals(own_boxes)
        if rows and not reason:
            matched[image.id] = Rows(tuple(rows), own_boxes[0] if own_boxes else None)
        else:
            reason = reason or f"the features have no row for id {image.id}"
            missing[image.id] = image.left_out(reason)
    used = {id(row) for rows in features.values() for row in rows}
    if spare := [row for row in catalogue.features if id(row) not in used]:
        log.info(
            f"{len(spare):,} row(s) of features belong to no image of the captions, such as "
            f"{spare[0].name[:60]!r} ({spare[0].place})."
        )
    return matched, missing


def _rivals(rows: Sequence[Row]) -> str | None:
    """Describe a clash, if any: a row may come twice, but not as both cats/1 and dogs/1."""
    for row in rows[1:]:
        if _parts(row.name)[:-1] != _parts(rows[0].name)[:-1]:
            return f"both {rows[0].place} and {row.place} have its name; keep one"
    return None


def _match(images: Sequence[CaptionedImage], rows: Sequence[Row], way: str | None) -> Matches:
    if not rows:
        return {}
    by_file = match_names({image.id: image.file for image in images}, rows)
    ids = {image.id: str(image.id) for image in images if image.id != image.file}
    by_id = match_names(ids, [row for row in rows if ids and not is_picture_name(row.name)])
    if way:
        return by_id if way == "id" and ids else by_file
    owners = {id(row): key for key, own in by_id.items() for row in own}
    clash = next(
        (row for key, own in by_file.items() for row in own if owners.get(id(row), key) != key),
        None,
    )
    if clash is None:
        return by_file | by_id
    # Ids from 1 beside files from 0.jpg, say. Mixing the two would caption the wrong pictures.
    ambiguous = f"{clash.place} is named as one image's id and as another's file"
    fewer = min(len(by_id), len(by_file))
    if len(by_id) == len(by_file) or 2 * fewer > min(len(images), len(rows)):
        raise UserError(
            f"{ambiguous}. By id {len(by_id):,} images have features, and by file "
            f"{len(by_file):,}, so either may be meant. Give --match-features id, or "
            "--match-features file."
        )
    chosen, way = (by_id, "id") if len(by_id) > len(by_file) else (by_file, "file")
    log.warning(f"{ambiguous}. All rows are matched by {way}, which fits more of them.")
    return chosen


def _parts(name: str) -> list[str]:
    return id_key(name).replace("\\", "/").split("/")


def _spellings(name: str) -> list[str]:
    """List a name's forms, most exact first: with fewer folders, no extension, as a bare number."""
    *folders, whole = _parts(name)
    stem = whole.rpartition(".")[0] if is_picture_name(whole) else whole
    number = whole_number(_COCO_PREFIX.sub("", stem))  # COCO_train2014_000000000009 is 9.
    ends = [f"={whole}"] if stem != whole else []
    ends += [f"~{stem}", f"#{stem.lower() if number is None else number}"]
    return ["/".join([*folders[start:], end]) for start in range(len(folders) + 1) for end in ends]


def match_names(names: dict[ImageId, str], rows: Sequence[T]) -> dict[ImageId, list[T]]:
    """Give each row to the one image with its most exact spelling. Images keep their best rows."""
    owners: dict[str, ImageId | None] = {}  # None where several images have the spelling.
    for key, name in names.items():
        for spelling in _spellings(name):
            owners[spelling] = None if spelling in owners else key
    folders = {parts[-2] for name in names.values() if len(parts := _parts(name)) > 1}
    matches: dict[ImageId, list[T]] = {}
    depths: dict[ImageId, int] = {}
    for row in rows:
        found = next((one for one in _spellings(row.name) if one in owners), None)
        if found is None or (owner := owners[found]) is None:
            continue
        theirs, ours = _parts(row.name), _parts(names[owner])
        depth = found.count("/")
        if not depth and len(ours) > 1 and len(theirs) > 1 and theirs[-2] in folders:
            continue  # cats/1 must never stand in for a missing dogs/1.
        if depth > depths.get(owner, -1):
            matches[owner], depths[owner] = [], depth
        if depth == depths[owner]:
            matches[owner].append(row)
    return matches
