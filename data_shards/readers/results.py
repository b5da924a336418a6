"""COCO results JSON: one generated caption an image."""

from pathlib import Path

from data_shards.errors import UserError
from data_shards.readers.base import id_key, json_field
from data_shards.readers.text import TextFile


def read_results(path: Path) -> dict[str, str]:
    """The captions by `id_key` of their images."""
    entries = TextFile(path).json
    if not isinstance(entries, list) or not entries:
        raise UserError(
            f"{path} is not COCO results JSON. It must be a list such as "
            '[{"image_id": 42, "caption": "a dog"}], and come before the references.'
        )
    captions: dict[str, str] = {}
    for number, entry in enumerate(entries):
        place = f"{path}, entry {number}"
        key = id_key(json_field(entry, "image_id", (int, str), place))
        if key in captions:
            raise UserError(f"{place}: a second caption for image {key}. Keep one an image.")
        captions[key] = json_field(entry, "caption", (str,), place)
    return captions
