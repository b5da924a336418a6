"""COCO results JSON: one generated caption an image."""

from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.formats.rows import RowReader
from paracap.data_shards.readers.reading import Reading, id_key, json_field
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.tables.columns import name_rank


class ResultsReader(RowReader):
    """Reads results as captions to train on or to inspect. Their ids stand in for file names."""

    def recognises(self, source: Source) -> bool:
        is_flat = source.is_json and all(len(column.keys) == 1 for column in source.table)
        return is_flat and super().recognises(source) and "picture" not in source.columns


def read_results(path: Path) -> dict[str, str]:
    """Return the captions of a results file, by the `id_key` of their images' ids or names.

    A broken entry is an error, since leaving it out would change the score.
    """
    source, found = Source(path), Reading()
    columns = source.columns if source.kind == "file" else {}
    # A bare id may number the results, and not their images.
    ids = [
        n for n in columns.get("id", ()) if name_rank("id", source.table[n].keys[-1]) is not None
    ]
    names = ids or columns.get("picture")
    if not names or len(columns.get("caption", ())) != 1:
        raise UserError(
            f"{path} is not COCO results JSON. It must be a list such as "
            '[{"image_id": 42, "caption": "a dog"}] or an object such as {"42.jpg": "a dog"}, and '
            "come before the references."
        )
    role, label = "id" if ids else "picture", source.table[names[0]].keys[-1]
    captions: dict[str, str] = {}
    for place, row in source.rows(found, {role: names, "caption": columns["caption"]}):
        name, caption = (row.get(key, [None])[0] for key in (role, "caption"))
        key = id_key(json_field({} if name is None else {label: name}, label, (int, str), place))
        if key in captions or (isinstance(caption, list) and len(caption) > 1):
            raise UserError(f"{place}: a second caption for image {key}. Keep one an image.")
        caption = caption[0] if isinstance(caption, list) and caption else caption
        captions[key] = json_field({"caption": caption}, "caption", (str,), place)
    if found.left_out:
        raise UserError(f"{found.left_out[0]}. Mend it.")
    if not captions:
        raise UserError(f"{path} has no captions. Check that it is the right file.")
    return captions
