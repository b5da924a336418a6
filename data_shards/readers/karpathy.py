"""Karpathy's dataset_*.json files."""

from types import NoneType

from data_shards.errors import UserError, suggest
from data_shards.readers.base import add_caption, json_field
from data_shards.readers.text import TextFile
from data_shards.records import CaptionedImage, CaptionSet

_SPLITS = {"train": "train", "restval": "train", "val": "val", "dev": "val", "test": "test"}


class KarpathyReader:
    name = "karpathy"

    def recognises(self, file: TextFile) -> bool:
        images = file.json.get("images") if isinstance(file.json, dict) else None
        return isinstance(images, list) and any(
            isinstance(entry, dict) and "sentences" in entry for entry in images[:100]
        )

    def read(self, file: TextFile) -> CaptionSet:
        found = CaptionSet()
        for number, entry in enumerate(json_field(file.json, "images", (list,), str(file.path))):
            place = f"{file.path}, images[{number}]"
            name = json_field(entry, "filename", (str,), place).strip()
            folder = json_field(entry, "filepath", (str, NoneType), place)
            path = f"{folder.strip()}/{name}" if folder else name
            coco_id = json_field(entry, "cocoid", (int, str, NoneType), place)
            split = (json_field(entry, "split", (str, NoneType), place) or "").strip().lower()
            if split and split not in _SPLITS:
                raise UserError(f"{place}: unknown split '{split}'. {suggest(split, _SPLITS)}")
            image = CaptionedImage(path if coco_id is None else coco_id, path)
            image.split = _SPLITS.get(split)
            for index, sentence in enumerate(json_field(entry, "sentences", (list,), place)):
                within = f"{place}.sentences[{index}]"
                raw = json_field(sentence, "raw", (str, NoneType), within)
                if raw is None:
                    tokens = json_field(sentence, "tokens", (list, NoneType), within)
                    raw = " ".join(map(str, tokens or []))
                add_caption(found, image, raw, within)
            found.images.append(image)
        return found
