"""Files with a picture and its captions in each row: CSV, TSV, Flickr30k's and JSON rows."""

import ast
import json
import re
import warnings

from paracap.data_shards.common.spreadsheets import unescaped
from paracap.data_shards.format.records import CaptionedImage, ImageId
from paracap.data_shards.readers.reading import (
    BrokenEntryError,
    Reading,
    checked_id,
    checked_name,
    checked_split,
    id_key,
)
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.tables.columns import Embedded, Row, holds_captions, lists_pictures
from paracap.data_shards.readers.tables.roles import refusal

_WHOLE_NUMBER = re.compile(r"\s*+(0|[1-9][0-9]{0,17})(?:[.,]0)?\s*+")
_ROUNDED = re.compile(r"\s*+\d[.,]\d++E\+\d++\s*+", re.IGNORECASE)
_STRING = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""")
_LIST = re.compile(rf"\s*+\[\s*+(?:(?:{_STRING.pattern})[\s,]*+)++\]\s*+")
_TEXTS = '{"text":'  # Label Studio's CSV wraps a list of captions in this.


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
        raise refusal(source.table, source.options, source.name)
    images: dict[str, CaptionedImage] = {}
    in_table, captioned = not source.is_json, "caption" in source.columns
    for place, whole in source.rows(found):
        split = None
        try:
            split = checked_split(whole["split"][0], place) if "split" in whole else None
            for row in _one_for_each_picture(whole, place):
                image = _image(row, images, in_table, place)
                if split:
                    found.assign(image, split)
                for caption in _captions(row, in_table) if captioned or "caption" in row else ():
                    found.add_caption(image, caption, place)
        except BrokenEntryError as error:
            found.leave_out("caption", place, error.reason, split)
    found.images += images.values()


def _one_for_each_picture(row: Row, place: str) -> list[Row]:
    """Split a row with a list of pictures, such as the two views of an X-ray with one report."""
    pictures = row["picture"][0] if "picture" in row else None
    if not isinstance(pictures, list):
        return [row]
    if len(pictures) < 2:
        return [row | {"picture": pictures or [""]}]
    captions = row.get("caption", [None])[0]
    rows = [row | {"picture": [picture], "id": [None]} for picture in pictures]
    if not isinstance(captions, list) or len(captions) < 2:
        return rows
    if len(captions) != len(pictures) or len(row["caption"]) > 1:
        reason = f"it has {len(pictures)} pictures and {len(captions)} captions; give each its row"
        raise BrokenEntryError(place, reason)
    return [one | {"caption": [caption]} for one, caption in zip(rows, captions, strict=True)]


def _image(
    row: Row, images: dict[str, CaptionedImage], in_table: bool, place: str
) -> CaptionedImage:
    """Return the image of a row, and add it to `images` if it is new."""
    cell = row["picture"][0] if "picture" in row else None
    if isinstance(cell, str) and (image := images.get(cell)):  # Most rows name a known picture.
        return image
    image_id = _image_id(row, in_table, place)
    if isinstance(cell, Embedded):
        key = cell.id if image_id is None else image_id
        new = CaptionedImage(key, checked_name(cell.file, place), location=cell.location)
        return images.setdefault(id_key(cell.id), new)
    if type(cell) is int or (cell is None and image_id is not None):
        cell = str(image_id if cell is None else cell)
    name = checked_name("" if cell is None else cell, place)
    return images.setdefault(
        id_key(name), CaptionedImage(name if image_id is None else image_id, name)
    )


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
        elif in_table and cell and cell.startswith("'"):
            captions.append(unescaped(cell))
        elif in_table and "[" in cell:
            captions += _listed(cell)
        else:
            captions.append(cell)
    return captions


def _listed(cell: str) -> list[str]:
    """Return the captions of a cell into which JSON, pandas or NumPy may have written a list."""
    if cell.startswith(_TEXTS) and _LIST.fullmatch(inner := cell[len(_TEXTS) : -1]):
        cell = inner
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
