"""What readers collect, and the checks that every caption, name and id must pass."""

import json
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.format.records import CaptionedImage, CaptionSet, ImageId, LeftOut
from paracap.data_shards.readers.limits import CAPTION_CHARACTERS, NAME_CHARACTERS
from paracap.data_shards.readers.splits import SPLIT_WORDS, most_held_out, plain_split

_KIND_NAMES = {str: "text", int: "a whole number", list: "a list"}
_NO_VALUE = {"#NAME?", "#VALUE!", "#REF!", "#N/A", "#ERROR!", "N/A", "NULL", "NaN", "nan"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNPRINTABLE = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]")
_NOT_IN_NAMES = re.compile("[\0\ud800-\udfff]")
_LOCAL_FILES = "/data/local-files/?d="  # The address under which Label Studio serves a file.


class BrokenEntryError(UserError):
    """A row or an entry that can be left out while the rest of its file is read."""

    def __init__(self, place: str, reason: str) -> None:
        super().__init__(f"{place}: {reason}.")
        self.reason = reason


@dataclass
class Reading(CaptionSet):
    """The captions that a reader has found, with the entries that it had to leave out."""

    formats: list[str] = field(default_factory=list)
    not_paraphrases: int = 0  # Pairs labelled 0, which are no fault.
    in_two_splits: dict[str, set[str]] = field(default_factory=dict)  # By file, or else id.
    notes: Counter[str] = field(default_factory=Counter)
    # The image of each caption that was left out, by its position in `left_out`.
    _owners: dict[int, CaptionedImage] = field(default_factory=dict)
    _blanks: set[int] = field(default_factory=set)  # The positions of those that were empty.

    def leave_out(self, kind: str, place: str, reason: str, split: str | None = None) -> None:
        """Record that a "picture" or a "caption" cannot be used, and its split if that is known."""
        self.left_out.append(LeftOut(kind, place, reason, split))

    def note(self, what: str) -> None:
        """Count something that is passed over on purpose. The warning is "COUNT `what`."."""
        self.notes[what] += 1

    def add_caption(self, image: CaptionedImage, caption: object, place: str) -> None:
        """Add a caption to an image, or else record why it cannot be used."""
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
        self._owners[len(self.left_out)] = image
        if fault == "is empty" and image.file:
            self._blanks.add(len(self.left_out))
        self.leave_out("caption", place, f"{subject} {fault}")

    def note_splits_of_left_out(self) -> None:
        """Give what was left out the split of its image, or the one split of its whole file."""
        splits = {image.split for image in self.images}
        shared = splits.pop() if len(splits) == 1 else None
        for number, fault in enumerate(self.left_out):
            owner = self._owners.get(number)
            split = owner.split if owner else fault.split or shared
            self.left_out[number] = replace(fault, split=split)

    def excuse_blank_splits(self) -> None:
        """Forget the empty captions of a held-out split with no others: it is to be captioned."""
        captioned = {image.split for image in self.images if image.captions}
        needed = {"train", *captioned, *([None] if captioned else [])}
        excused = {number for number in self._blanks if self._owners[number].split not in needed}
        self.left_out = [fault for n, fault in enumerate(self.left_out) if n not in excused]

    def assign(self, image: CaptionedImage, split: str | None) -> None:
        """Put an image into a split. One that is in two stays in the more held-out of them."""
        if split is None or split == image.split:
            return
        if image.split is not None:
            name = image.file or str(image.id)
            self.in_two_splits.setdefault(name, set()).update((image.split, split))
            split = most_held_out((image.split, split))
        image.split = split


def _says_something(text: str) -> bool:
    """Tell whether a text has a letter, a number or a symbol, and not punctuation alone."""
    return any(unicodedata.category(character)[0] in "LNS" for character in text)


def json_field(entry: Any, key: str, kinds: tuple[type, ...], place: str) -> Any:
    """Return `entry[key]`, which must be of one of `kinds`. NoneType allows it to be absent."""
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
    """Check a picture's name, and return it with forward slashes, which all systems read."""
    if not isinstance(name, str):
        raise BrokenEntryError(place, f"the picture's name is {shown(name)}, which is not text")
    if len(name) > NAME_CHARACTERS:
        reason = f"the picture's name is longer than {NAME_CHARACTERS:,} characters"
        raise BrokenEntryError(place, reason)
    if _NOT_IN_NAMES.search(name):
        raise BrokenEntryError(place, f"{shown(name)} cannot be a picture's name")
    name = name.strip().replace("\\", "/").removeprefix("./")
    if name.startswith(_LOCAL_FILES):
        name = unquote(name.removeprefix(_LOCAL_FILES))
    if not name:
        raise BrokenEntryError(place, "the picture's name is empty")
    return name


def checked_id(entry: Any, key: str, place: str) -> ImageId:
    image_id = json_field(entry, key, (int, str), place)
    return image_id if isinstance(image_id, int) else checked_name(image_id, place)


def checked_split(word: object, place: str) -> str | None:
    """Return "train", "val" or "test" for any of their spellings, and None for an empty cell."""
    if word is None:
        return None
    spelt = plain_split(word)
    if spelt and spelt not in SPLIT_WORDS:
        choices = suggest(spelt, ("train", "val", "test", "restval")).rstrip(".")
        raise BrokenEntryError(place, f"unknown split {shown(word)}. {choices}")
    return SPLIT_WORDS.get(spelt)


def id_key(image_id: ImageId) -> str:
    """Return an id as text for comparing, since tools differ on 42 or "42", and on accents."""
    key = str(image_id).strip()
    return key if key.isascii() else unicodedata.normalize("NFC", key)


def shown(value: Any) -> str:
    """Return the start of a value in quotes, for a message."""
    return printable(
        json.dumps(value[:60] if type(value) is str else value, ensure_ascii=False, default=str)[
            :62
        ]
    )


def printable(text: str) -> str:
    """Return a text with its line breaks and terminal codes written as escapes."""
    return _UNPRINTABLE.sub(lambda mark: ascii(mark[0])[1:-1], text)
