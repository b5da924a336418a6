"""COCO results JSON: one generated caption an image."""

from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.formats.rows import RowReader
from paracap.data_shards.readers.reading import id_key, json_field
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.text import TextFile


class ResultsReader(RowReader):
    """Reads results as captions to train on or to inspect. Their ids stand in for file names."""

    def recognises(self, source: Source) -> bool:
        return source.is_json and super().recognises(source) and "picture" not in source.columns


def read_results(path: Path) -> dict[str, str]:
    """Return the captions of a results file, by the `id_key` of their images.

    A broken entry is an error, since leaving it out would change the score.
    """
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
