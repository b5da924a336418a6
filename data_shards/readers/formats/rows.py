"""Files with a picture and its captions in each row: CSV, TSV, Flickr30k's and JSON rows."""

import ast
import json
import re
import warnings

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage, ImageId
from paracap.data_shards.readers.reading import (
    BrokenEntryError,
    Reading,
    checked_id,
    checked_name,
    checked_split,
    id_key,
    shown,
)
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.tables.columns import Row, holds_captions, lists_pictures

_WHOLE_NUMBER = re.compile(r"\s*+(0|[1-9][0-9]{0,17})(?:[.,]0)?\s*+")
_ROUNDED = re.compile(r"\s*+\d[.,]\d++E\+\d++\s*+", re.IGNORECASE)
_STRING = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""")
_LIST = re.compile(rf"\s*+\[\s*+(?:(?:{_STRING.pattern})[\s,]*+)++\]\s*+")


class RowReader:
    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        return holds_captions(source.columns) or lists_pictures(source.header)

    def read(self, source: Source) -> Reading:
        found = Reading()
        read_rows(source, found)
        return found


def read_rows(source: Source, found: Reading) -> None:
    """Add the pictures and captions of a table, or of JSON rows, to `found`."""
    if source.header and not RowReader().recognises(source):
        raise UserError(
            f"{source.path} lacks pictures or captions: it has {shown(', '.join(source.header))}. "
            "Name them image and caption."
        )
    images: dict[str, CaptionedImage] = {}
    in_table, captioned = not source.is_json, "caption" in source.columns
    for place, row in source.rows(found):
        cell = row["picture"][0] if "picture" in row else None
        image = images.get(cell) if isinstance(cell, str) else None  # Most name a known picture.
        split = None
        try:
            split = checked_split(row["split"][0], place) if "split" in row else None
            if image is None:
                image_id = _image_id(row, in_table, place)
                name = checked_name(cell if "picture" in row else str(image_id), place)
                image = images.get(id_key(name))
        except BrokenEntryError as error:
            found.leave_out("caption", place, error.reason, split)
            continue
        if image is None:
            image = CaptionedImage(name if image_id is None else image_id, name)
            images[id_key(name)] = image
        if split:
            found.assign(image, split)
        for caption in _captions(row, in_table) if captioned or "caption" in row else ():
            found.add_caption(image, caption, place)
    found.images += images.values()


def _image_id(row: Row, in_table: bool, place: str) -> ImageId | None:
    cell = row["id"][0] if "id" in row else None
    if "picture" in row and cell in (None, ""):
        return None
    if "id" not in row:
        raise BrokenEntryError(place, "the row names no picture")
    if in_table and (number := _WHOLE_NUMBER.fullmatch(str(cell))):
        return int(number[1])
    if in_table and _ROUNDED.fullmatch(str(cell)):
        raise BrokenEntryError(
            place, f"a spreadsheet has rounded the id to {cell}; keep it as text"
        )
    return checked_id({"image_id": cell}, "image_id", place)


def _captions(row: Row, in_table: bool) -> list[object]:
    cells = row.get("caption", [None])
    if len(cells) > 1:  # With a column for each caption, some rows have fewer.
        cells = [cell for cell in cells if cell is not None and str(cell).strip()] or [None]
    captions: list[object] = []
    for cell in cells:
        if isinstance(cell, list):
            captions += cell or [None]
        elif in_table and "[" in cell:
            captions += _listed(cell)
        else:
            captions.append(cell)
    return captions


def _listed(cell: str) -> list[str]:
    """Return the captions of a cell into which JSON, pandas or NumPy may have written a list."""
    if not _LIST.fullmatch(cell):
        return [cell]
    try:
        return list(json.loads(cell))
    except ValueError:
        try:
            with warnings.catch_warnings(action="ignore"):
                return [ast.literal_eval(string) for string in _STRING.findall(cell)]
        except (ValueError, SyntaxError):
            return [cell]
