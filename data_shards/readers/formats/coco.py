"""COCO's captions JSON. The split is in the file's name, as in captions_train2017.json."""

from types import NoneType
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers.options import COLUMN_FLAGS
from paracap.data_shards.readers.reading import (
    BrokenEntryError,
    Reading,
    checked_id,
    checked_name,
    checked_split,
    id_key,
    json_field,
    printable,
)
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import split_in_name, split_word
from paracap.data_shards.readers.tables.columns import is_sentence
from paracap.data_shards.readers.tables.roles import column_number

# VizWiz marks these, and its own evaluation leaves them out.
_WITHDRAWN = "caption(s) are marked is_precanned or is_rejected, and are not used"


class CocoReader:
    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        if not isinstance(document := source.json, dict):
            return False
        if annotations := _objects(document.get("annotations")):
            return any("image_id" in one for one in annotations)
        if not {"images", "annotations"} & document.keys() or source.options.caption_column:
            return False
        # Without annotations, it lists pictures that are to be captioned.
        beside = (column for column in source.table if column.scope.startswith("images[]"))
        has_text = any(column.mostly(is_sentence) for column in beside)
        return not has_text and "caption" not in source.columns

    def read(self, source: Source) -> Reading:
        found, path = Reading(), str(source.path)
        listed = json_field(source.json, "images", (list, NoneType), path)
        annotations = json_field(source.json, "annotations", (list, NoneType), path) or []
        split = split_in_name(source.path.stem)
        named = {
            r: [_key(source, r, n) for n in some] for r, some in source.options.columns.items()
        }
        images = _images(listed or [], named, path, split, found)
        keys, withdrawn = named.get("caption", ["caption"]), set()
        if annotations and not any(isinstance(a, dict) and keys[0] in a for a in annotations):
            raise UserError(
                f"{path}: no annotation has a '{keys[0]}'. Give COCO's captions_*.json, not "
                f"instances_*.json, or name one of these keys with --caption-column: "
                f"{printable(', '.join(next(iter(_objects(annotations)), {})))}."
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
            if (image := images.get(id_key(image_id))) is None:
                found.leave_out("caption", place, f"image_id {image_id} is not among 'images'")
            elif entry.get("is_precanned") or entry.get("is_rejected"):
                found.note(_WITHDRAWN)
                withdrawn.add(id_key(image_id))
            else:
                for key in keys:
                    found.add_caption(image, entry.get(key), place)
        for key in withdrawn:
            if not images[key].captions:
                found.note("picture(s) have no other captions, and are not used either")
                del images[key]
        found.images = list(images.values())
        return found


def _objects(entries: object) -> list[dict[str, Any]]:
    some = entries[:100] if isinstance(entries, list) else []
    return [entry for entry in some if isinstance(entry, dict)]


def _key(source: Source, role: str, name: str) -> str:
    """Return the key that a flag names: in the annotations for captions, or else in the images."""
    scope = "annotations[]" if role == "caption" else "images[]"
    table = [one for one in source.table if one.scope == scope and len(one.keys) == 2]
    return table[column_number(table, name, COLUMN_FLAGS[role], source.name)].keys[-1]


def _images(
    entries: list[Any], named: dict[str, list[str]], path: str, split: str | None, found: Reading
) -> dict[str, CaptionedImage]:
    images: dict[str, CaptionedImage] = {}
    file_key, split_key = named.get("picture", ["file_name"])[0], named.get("split", ["split"])[0]
    for number, entry in enumerate(entries):
        place = f"{path}, images[{number}]"
        try:
            image_id = checked_id(entry, "id", place)
            # References that are only scored against often have no file names.
            name = checked_name(entry.get(file_key) or str(image_id), place)
            own = entry.get(split_key)
            own = checked_split(own, place) if "split" in named else own and split_word(own)
        except BrokenEntryError as error:
            found.leave_out("picture", place, error.reason)
            continue
        earlier = images.setdefault(
            id_key(image_id), CaptionedImage(image_id, name, split=own or split)
        )
        if earlier.file != name:
            raise UserError(
                f"{place}: id {image_id} is also that of {earlier.file}. Give each its own."
            )
    return images
