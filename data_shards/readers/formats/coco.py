"""COCO's captions JSON. The split is in the file's name, as in captions_train2017.json."""

from types import NoneType
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers.reading import (
    BrokenEntryError,
    Reading,
    checked_id,
    checked_name,
    id_key,
    json_field,
)
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import split_in_name


class CocoReader:
    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        document = source.json
        return isinstance(document, dict) and bool({"images", "annotations"} & document.keys())

    def read(self, source: Source) -> Reading:
        found, path = Reading(), str(source.path)
        listed = json_field(source.json, "images", (list, NoneType), path)
        split = split_in_name(source.path.stem)
        images = _images(listed or [], path, split, found)
        annotations = json_field(source.json, "annotations", (list, NoneType), path) or []
        if annotations and not any(isinstance(a, dict) and "caption" in a for a in annotations):
            raise UserError(
                f"{path}: no annotation has a 'caption'. "
                "Give COCO's captions_*.json, not instances_*.json."
            )
        for number, entry in enumerate(annotations):
            place = f"{path}, annotations[{number}]"
            try:
                image_id = checked_id(entry, "image_id", place)
            except BrokenEntryError as error:
                found.leave_out("caption", place, error.reason)
                continue
            if listed is None:  # References that are only scored against may list no images.
                images.setdefault(
                    id_key(image_id), CaptionedImage(image_id, str(image_id), [], split)
                )
            if image := images.get(id_key(image_id)):
                found.add_caption(image, entry.get("caption"), place)
            else:
                found.leave_out("caption", place, f"image_id {image_id} is not among 'images'")
        found.images = list(images.values())
        return found


def _images(
    entries: list[Any], path: str, split: str | None, found: Reading
) -> dict[str, CaptionedImage]:
    images: dict[str, CaptionedImage] = {}
    for number, entry in enumerate(entries):
        place = f"{path}, images[{number}]"
        try:
            image_id = checked_id(entry, "id", place)
            # References that are only scored against often have no file names.
            name = checked_name(entry.get("file_name") or str(image_id), place)
        except BrokenEntryError as error:
            found.leave_out("picture", place, error.reason)
            continue
        earlier = images.setdefault(id_key(image_id), CaptionedImage(image_id, name, split=split))
        if earlier.file != name:
            raise UserError(
                f"{place}: id {image_id} is also that of {earlier.file}. Give each its own."
            )
    return images
