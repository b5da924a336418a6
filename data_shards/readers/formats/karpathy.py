"""Karpathy's dataset_*.json files."""

from types import NoneType
from typing import Any

from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers.reading import (
    BrokenEntryError,
    Reading,
    checked_id,
    checked_name,
    checked_split,
    json_field,
)
from paracap.data_shards.readers.source import Source


class KarpathyReader:
    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        images = source.json.get("images") if isinstance(source.json, dict) else None
        if source.options.columns or not isinstance(images, list):
            return False
        return any(isinstance(entry, dict) and "sentences" in entry for entry in images[:100])

    def read(self, source: Source) -> Reading:
        found, path = Reading(), str(source.path)
        for number, entry in enumerate(json_field(source.json, "images", (list,), path)):
            place = f"{path}, images[{number}]"
            split = None
            try:
                split = checked_split(
                    entry.get("split") if isinstance(entry, dict) else None, place
                )
                image = _image(entry, split, place)
                sentences = json_field(entry, "sentences", (list, NoneType), place)
            except BrokenEntryError as error:
                found.leave_out("picture", place, error.reason, split)
                continue
            for index, sentence in enumerate(sentences or []):
                found.add_caption(image, _text(sentence), f"{place}.sentences[{index}]")
            found.images.append(image)
        return found


def _image(entry: Any, split: str | None, place: str) -> CaptionedImage:
    file = checked_name(json_field(entry, "filename", (str,), place), place)
    if folder := (json_field(entry, "filepath", (str, NoneType), place) or "").strip():
        file = checked_name(f"{folder.rstrip('/')}/{file}", place)
    image_id = file if entry.get("cocoid") is None else checked_id(entry, "cocoid", place)
    return CaptionedImage(image_id, file, split=split)


def _text(sentence: Any) -> object:
    if not isinstance(sentence, dict):
        return sentence
    raw, tokens = sentence.get("raw"), sentence.get("tokens")
    return " ".join(map(str, tokens)) if raw is None and isinstance(tokens, list) else raw
