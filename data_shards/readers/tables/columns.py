"""What the columns of a table, or the keys of JSON rows, stand for."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

from paracap.data_shards.format.pictures import EXTENSIONS

Columns = dict[str, list[int]]  # By role. Only captions and sentences can have several.
Row = dict[str, list[Any]]

# Without case, spaces and punctuation. Of two names for a role, the earlier wins.
_NAMES = {
    "picture": (
        "filename filepath imagename imagepath imagefile imagefilename image img imgname imgpath "
        "file path picture photo"
    ),
    "id": "imageid imgid cocoid",
    "caption": r"caption\d* captions text comment description raw sentence title",
    "number": "commentnumber captionnumber",
    "split": "split",
    "sentences": (
        r"[12]string question[12] sentence[12ab] text[12ab] sent[12] s[12] sentences paraphrases "
        r"(source|target) (text|sentence|original|paraphrase\d*) set texts captions"
    ),
    "label": "label quality isduplicate isparaphrase labels",
}
_PATTERNS = {role: [re.compile(name) for name in names.split()] for role, names in _NAMES.items()}
_PICTURE_ENDS = tuple(EXTENSIONS)
_LABELS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_NO_FRACTION = re.compile(r"(?<=\d)[.,]?0*e\+0+\Z|(?<=\d)[.,]0+\Z|\.\Z")


@lru_cache(256)
def find_columns(header: tuple[str, ...]) -> Columns:
    """Return the numbers of the columns that play each role, judged by their names."""
    names = [re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", n[:80]).lower()) for n in header]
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


def read_label(cell: object) -> bool | None:
    """Return whether a label marks its pair as paraphrases, or None if it is no such label."""
    word = unicodedata.normalize("NFKC", str(cell)[:20]).strip().lower()
    return _LABELS.get(word if word in _LABELS else _NO_FRACTION.sub("", word))
