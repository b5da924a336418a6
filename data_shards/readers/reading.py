"""What readers collect, and the checks that every caption, name and id must pass."""

import json
import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.format.records import CaptionedImage, CaptionSet, ImageId, LeftOut
from paracap.data_shards.readers.limits import CAPTION_CHARACTERS, NAME_CHARACTERS
from paracap.data_shards.readers.splits import SPLIT_WORDS, held_out_most

_KIND_NAMES = {str: "text", int: "a whole number", list: "a list"}
_NO_VALUE = {"#NAME?", "#VALUE!", "#REF!", "#N/A", "#ERROR!", "N/A", "NULL", "NaN", "nan"}
_YEAR = re.compile(r"(?<=[a-z])20\d\d\Z")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNPRINTABLE = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]")
_NOT_IN_NAMES = re.compile("[\0\ud800-\udfff]")


class BrokenEntryError(UserError):
    """A row or an entry that can be left out while the rest of its file is read."""

    def __init__(self, place: str, reason: str) -> None:
        super().__init__(f"{place}: {reason}.")
        self.reason = reason


@dataclass
class Reading(CaptionSet):
    """A caption set, with what else was learnt in reading it."""

    formats: list[str] = field(default_factory=list)
    not_paraphrases: int = 0  # Pairs labelled 0, which are no fault.
    in_two_splits: dict[str, set[str]] = field(default_factory=dict)  # By file, or else id.
    _blanks: list[tuple[CaptionedImage, LeftOut]] = field(default_factory=list)

    def leave_out(self, kind: str, place: str, reason: str) -> None:
        self.left_out.append(LeftOut(kind, place, reason))

    def add_caption(self, image: CaptionedImage, caption: object, place: str) -> None:
        """Keep a caption, or record why not."""
        text = "" if caption is None else caption
        if not isinstance(text, str):
            fault = f"is {shown(caption)}, which is not text"
        elif len(text := text.strip()) > CAPTION_CHARACTERS:
            fault = f"has {len(text):,} characters, and the limit is {CAPTION_CHARACTERS:,}"
        elif not text.isascii() and _SURROGATE.search(text):
            fault = "holds a broken character; save it as UTF-8"
        elif text in _NO_VALUE:
            fault = f"is {text}, which stands for a missing value"
        elif not (text[:1].isalnum() or _says_something(text)):
            fault = "is empty"
        else:
            image.captions.append(text)
            return
        subject = f"the caption of {image.file}" if image.file else "a sentence"
        self.leave_out("caption", place, f"{subject} {fault}")
        if fault == "is empty" and image.file:
            self._blanks.append((image, self.left_out[-1]))

    def excuse_blank_splits(self) -> None:
        """Where all of a held-out split's captions are empty, it is there to be captioned."""
        captioned = {image.split for image in self.images if image.captions}
        needed = {"train", *captioned, *([None] if captioned else [])}
        excused = {id(fault) for image, fault in self._blanks if image.split not in needed}
        self.left_out = [fault for fault in self.left_out if id(fault) not in excused]

    def assign(self, image: CaptionedImage, split: str | None) -> None:
        """Put an image into a split. Of two it stays in the held-out one, and is noted."""
        if split is None or split == image.split:
            return
        if image.split is not None:
            name = image.file or str(image.id)
            self.in_two_splits.setdefault(name, set()).update((image.split, split))
            split = held_out_most((image.split, split))
        image.split = split


def _says_something(text: str) -> bool:
    """Letters, numbers or symbols: punctuation alone says nothing."""
    return any(unicodedata.category(character)[0] in "LNS" for character in text)


def json_field(entry: Any, key: str, kinds: tuple[type, ...], place: str) -> Any:
    """`entry[key]`, which must be of one of `kinds`. With NoneType among them it may be absent."""
    if not isinstance(entry, dict):
        raise BrokenEntryError(place, f"expected an object with '{key}', found {shown(entry)}")
    value = entry.get(key)
    if type(value) is float and value.is_integer() and int in kinds:
        value = int(value)  # Data frames write ids as 42.0.
    if type(value) not in kinds:
        wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds if kind in _KIND_NAMES)
        found = shown(value) if key in entry else "missing"
        raise BrokenEntryError(place, f"'{key}' is {found}, and must be {wanted}")
    return value


def checked_name(name: object, place: str) -> str:
    """A picture's name with forward slashes, as all systems read it."""
    if not isinstance(name, str):
        raise BrokenEntryError(place, f"the picture's name is {shown(name)}, which is not text")
    if len(name) > NAME_CHARACTERS:
        reason = f"the picture's name is longer than {NAME_CHARACTERS:,} characters"
        raise BrokenEntryError(place, reason)
    if _NOT_IN_NAMES.search(name):
        raise BrokenEntryError(place, f"{shown(name)} cannot be a picture's name")
    name = name.strip().replace("\\", "/").removeprefix("./")
    if not name:
        raise BrokenEntryError(place, "the picture's name is empty")
    return name


def checked_id(entry: Any, key: str, place: str) -> ImageId:
    image_id = json_field(entry, key, (int, str), place)
    return image_id if isinstance(image_id, int) else checked_name(image_id, place)


def checked_split(word: object, place: str) -> str | None:
    if word is None:
        return None
    spelt = unicodedata.normalize("NFKC", str(word)[:40]).strip(" \t.").lower()
    spelt = _YEAR.sub("", spelt)
    if spelt and spelt not in SPLIT_WORDS:
        choices = suggest(spelt, ("train", "val", "test", "restval")).rstrip(".")
        raise BrokenEntryError(place, f"unknown split {shown(word)}. {choices}")
    return SPLIT_WORDS.get(spelt)


def id_key(image_id: ImageId) -> str:
    """Ids are compared as text, since tools differ on writing 42 or "42", and on accents."""
    key = str(image_id).strip()
    return key if key.isascii() else unicodedata.normalize("NFC", key)


def shown(value: Any) -> str:
    """The start of a value, for a message."""
    return printable(
        json.dumps(value[:60] if type(value) is str else value, ensure_ascii=False)[:62]
    )


def printable(text: str) -> str:
    """With line breaks and terminal codes spelt out."""
    return _UNPRINTABLE.sub(lambda mark: ascii(mark[0])[1:-1], text)
