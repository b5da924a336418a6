"""What a reader is, and the checks that all readers share."""

import json
import unicodedata
from typing import Any, Protocol

from data_shards.errors import UserError
from data_shards.readers.text import TextFile
from data_shards.records import CaptionedImage, CaptionSet, ImageId, LeftOut

_KIND_NAMES = {str: "text", int: "a whole number", list: "a list"}


class Reader(Protocol):
    name: str

    def recognises(self, file: TextFile) -> bool: ...

    def read(self, file: TextFile) -> CaptionSet: ...


def add_caption(found: CaptionSet, image: CaptionedImage, caption: str | None, place: str) -> None:
    """Keep a caption, or record why not."""
    text = (caption or "").strip()
    # Letters, numbers or symbols: punctuation alone says nothing.
    if not any(unicodedata.category(character)[0] in "LNS" for character in text):
        found.left_out.append(LeftOut("caption", place, f"the caption of {image.file} is empty"))
        return
    try:
        text.encode()
    except UnicodeEncodeError:
        reason = f"the caption of {image.file} holds half of a Unicode surrogate pair"
        found.left_out.append(LeftOut("caption", place, reason))
        return
    image.captions.append(text)


def json_field(entry: Any, key: str, kinds: tuple[type, ...], place: str) -> Any:
    """`entry[key]`, which must be of one of `kinds`. With NoneType among them it may be absent."""
    if not isinstance(entry, dict):
        raise UserError(f"{place}: expected an object with '{key}', found {_shown(entry)}.")
    value = entry.get(key)
    if type(value) is float and value.is_integer() and int in kinds:
        value = int(value)  # Data frames write ids as 42.0.
    if type(value) not in kinds:
        wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds if kind in _KIND_NAMES)
        found = _shown(value) if key in entry else "missing"
        raise UserError(f"{place}: '{key}' is {found}. It must be {wanted}.")
    return value


def id_key(image_id: ImageId) -> str:
    """Ids are compared as text, since tools differ on writing 42 or "42"."""
    return str(image_id).strip()


def _shown(value: Any) -> str:
    return json.dumps(value)[:60]
