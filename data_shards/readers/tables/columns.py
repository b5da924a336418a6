"""What the columns of a table, or the keys of JSON rows, stand for."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from paracap.data_shards.common.normalization import split_words
from paracap.data_shards.format.pictures import EXTENSIONS, UNREADABLE
from paracap.data_shards.format.records import Location

Columns = dict[str, list[int]]  # By role. Only captions and sentences can have several.
Row = dict[str, list[Any]]

# Without case, spaces and punctuation. Of two names for a role, the earlier wins.
_NAMES = {
    "picture": (
        "filename filepath imagename imagepath imagefile imagefilename image img imgname imgpath "
        "file path picture photo images imagepaths"
    ),
    "id": "imageid imgid cocoid",
    "caption": (
        r"caption\d* captions text comment description raw sentence captionstr captiontext "
        "imagecaption imagedescription alttext alt report phrase paragraph title"
    ),
    "number": "commentnumber captionnumber",
    "split": "split",
    "sentences": (
        r"[12]string question[12] sentence[12ab] text[12ab] sent[12] s[12] sentences paraphrases "
        r"(source|target) (text|sentence|original|paraphrase\d*) set texts captions"
    ),
    "label": "label quality isduplicate isparaphrase labels",
}
_PATTERNS = {role: [re.compile(name) for name in names.split()] for role, names in _NAMES.items()}
_PICTURE_ENDS, _UNREADABLE_ENDS = tuple(EXTENSIONS), tuple(UNREADABLE)
_LABELS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_NO_FRACTION = re.compile(r"(?<=\d)[.,]?0*e\+0+\Z|(?<=\d)[.,]0+\Z|\.\Z")
_URL = re.compile(r"\s*+[a-z][a-z0-9+]++://\S++\s*+", re.IGNORECASE)
_VALUES_PROBED = 2000


@dataclass(frozen=True, slots=True)
class Embedded:
    """Stands for the bytes in a cell of a Parquet file."""

    id: str
    file: str
    location: Location
    is_picture: bool

    def __str__(self) -> str:
        return self.file


@dataclass(eq=False)
class Column:
    """A column of a table or a path in JSON, with its first values that are not empty."""

    name: str  # Such as photos[].file.name.
    keys: tuple[str, ...]  # Such as photos, file and name.
    scope: str = ""  # The innermost list on its path, such as photos[].
    values: list[Any] = field(default_factory=list)
    has_lists: bool = False

    def add(self, values: Iterable[Any]) -> None:
        if len(self.values) < _VALUES_PROBED:
            empty: tuple[object, ...] = (None, "", {})
            stripped = (value.strip() if isinstance(value, str) else value for value in values)
            self.values += [value for value in stripped if value not in empty]

    def mostly(self, test: Callable[[Any], object]) -> bool:
        some = self.values[:: len(self.values) // 100 + 1]
        return 2 * sum(1 for value in some if test(value)) > len(some)


def plain_name(name: str) -> str:
    """Return a name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name[:200]).lower())


@lru_cache(4096)
def name_rank(role: str, name: str) -> int | None:
    """Return a name's place among those of a role, or None if it is not one of them."""
    plain = plain_name(name)
    return next((n for n, pattern in enumerate(_PATTERNS[role]) if pattern.fullmatch(plain)), None)


@lru_cache(256)
def find_columns(header: tuple[str, ...]) -> Columns:
    """Return the numbers of the columns that play each role, judged by their names."""
    names = list(map(plain_name, header))
    columns: Columns = {}
    for role, patterns in _PATTERNS.items():
        for pattern in patterns:
            numbers = [number for number, name in enumerate(names) if pattern.fullmatch(name)]
            if numbers:
                columns[role] = numbers if role in ("caption", "sentences") else numbers[:1]
                break
    # Beside a picture's name, a bare id may well number the rows.
    if "id" in names and not {"picture", "id"} & columns.keys():
        columns["id"] = [names.index("id")]
    return columns


def holds_captions(columns: Columns) -> bool:
    if "picture" in columns:
        return "caption" in columns
    return {"id", "caption"} <= columns.keys() and not holds_pairs(columns)


def lists_pictures(header: tuple[str, ...]) -> bool:
    """Tell whether a header names pictures and no possible caption, as a test set's does."""
    columns = find_columns(header)
    known = {number for role in ("picture", "id", "split") for number in columns.get(role, ())}
    others = {name.strip().lower() for number, name in enumerate(header) if number not in known}
    return "picture" in columns and others <= {"", "id", "index", "width", "height"}


def holds_pairs(columns: Columns) -> bool:
    return len(columns.get("sentences", ())) > 1 and "picture" not in columns


def is_picture_name(cell: str) -> bool:
    return cell.strip().lower().endswith(_PICTURE_ENDS)


def names_a_picture(cell: str) -> bool:
    """Tell whether a cell is a URL or a picture's name, also in a format that cannot be read."""
    return is_picture_name(cell) or is_url(cell) or cell.strip().lower().endswith(_UNREADABLE_ENDS)


def is_url(cell: object) -> bool:
    return isinstance(cell, str) and _URL.fullmatch(cell) is not None


def is_sentence(cell: object) -> bool:
    """Tell whether a cell has three words or more, and is no path, date or list of numbers."""
    if not isinstance(cell, str) or names_a_picture(cell):
        return False
    words = split_words(" ".join(cell[:300].split()))
    spaced = [word for word in words if word[0] == " " or not word.isascii()]
    return sum(word.strip()[:1].isalpha() for word in spaced) > 2


def read_label(cell: object) -> bool | None:
    """Return whether a label marks its pair as paraphrases, or None if it is no such label."""
    word = unicodedata.normalize("NFKC", str(cell)[:20]).strip().lower()
    return _LABELS.get(word if word in _LABELS else _NO_FRACTION.sub("", word))
