"""COCO's captions JSON. The split is in the file's name, as in captions_train2017.json."""

import re
from types import NoneType

from data_shards.errors import UserError
from data_shards.readers.base import add_caption, id_key, json_field
from data_shards.readers.text import TextFile
from data_shards.records import CaptionedImage, CaptionSet, LeftOut

_SPLIT_IN_NAME = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")


class CocoReader:
    name = "coco"

    def recognises(self, file: TextFile) -> bool:
        return isinstance(file.json, dict) and bool({"images", "annotations"} & file.json.keys())

    def read(self, file: TextFile) -> CaptionSet:
        named = _SPLIT_IN_NAME.search(file.path.stem.lower())
        images: dict[str, CaptionedImage] = {}
        for number, entry in enumerate(json_field(file.json, "images", (list,), str(file.path))):
            place = f"{file.path}, images[{number}]"
            image_id = json_field(entry, "id", (int, str), place)
            # References that are only scored against often have no file names.
            name = json_field(entry, "file_name", (str, NoneType), place) or str(image_id)
            image = CaptionedImage(image_id, name.strip(), split=named[1] if named else None)
            earlier = images.setdefault(id_key(image_id), image)
            if earlier.file != image.file:
                raise UserError(
                    f"{place}: id {image_id} is also that of {earlier.file}. Give each its own."
                )
        found = CaptionSet(list(images.values()))
        annotations = json_field(file.json, "annotations", (list, NoneType), str(file.path))
        for number, entry in enumerate(annotations or []):
            place = f"{file.path}, annotations[{number}]"
            image_id = json_field(entry, "image_id", (int, str), place)
            if "caption" not in entry:
                raise UserError(
                    f"{place} has no 'caption'. Give COCO's captions_*.json, not instances_*.json."
                )
            caption = json_field(entry, "caption", (str, NoneType), place)
            if id_key(image_id) in images:
                add_caption(found, images[id_key(image_id)], caption, place)
            else:
                reason = f"image_id {image_id} is not among 'images'"
                found.left_out.append(LeftOut("caption", place, reason))
        return found
