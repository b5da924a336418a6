"""Decide which columns hold the picture, the captions, the split and the id.

A flag decides first, then a column's name, and then what the column holds.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.options import COLUMN_FLAGS, ReadOptions
from paracap.data_shards.readers.reading import printable, shown
from paracap.data_shards.readers.splits import split_word
from paracap.data_shards.readers.tables.columns import (
    Column,
    Columns,
    Embedded,
    find_columns,
    holds_pairs,
    is_picture_name,
    is_sentence,
    is_url,
    name_rank,
    plain_name,
)

_COLUMNS_SHOWN = 40
_SPLIT_NAMES = ("split", "subset", "set", "setname", "partition", "phase", "stage", "fold", "usage")
_PICTURE_WORD = re.compile("image|img|photo|foto|pic|file|bild", re.IGNORECASE)
_URL_NAMES = ("url", "imageurl", "imgurl", "photourl")


@dataclass
class Roles:
    columns: Columns
    doubts: list[str] = field(default_factory=list)  # Each names the flag that settles it.


def choose_roles(table: Sequence[Column], options: ReadOptions, source: object) -> Roles:
    return _Chooser(table, options, source).roles


def column_number(table: Sequence[Column], name: str, flag: str, source: object) -> int:
    """Find the column that a flag names: by its name, the end of its path, or its number."""
    wanted = [plain_name(key) for key in name.removeprefix("$.").split(".")]
    exact = [n for n, column in enumerate(table) if column.name == name]
    whole = [n for n, column in enumerate(table) if plain_name(column.name) == plain_name(name)]
    ends = [n for n, c in enumerate(table) if [*map(plain_name, c.keys[-len(wanted) :])] == wanted]
    numbered = [int(name) - 1] if name.isdecimal() and 0 < int(name) <= len(table) else []
    found = exact or whole or ends or numbered
    if len(found) == 1:
        return found[0]
    if found:
        fault = f"{len(found)} columns fit {flag} {name}. Give its whole path, or its number"
    else:
        fault = f"no column fits {flag} {name}"
    raise UserError(f"{source}: {fault}. {_listing(table)}")


def refusal(table: Sequence[Column], options: ReadOptions, source: object) -> UserError:
    """Return the error for a table whose pictures or captions are not found."""
    chosen = choose_roles(table, options, source).columns
    has_picture = bool({"picture", "id"} & chosen.keys())
    lacks = [
        *(["pictures"] if not has_picture else []),
        *(["captions"] * ("caption" not in chosen)),
    ]
    return _unclear(
        table, source, f"it is unclear which column holds the {' and the '.join(lacks)}"
    )


def _listing(table: Sequence[Column]) -> str:
    lines = [
        f"\n  {printable(column.name[:80])}"
        + (f", such as {_example(column)}" * bool(column.values))
        for column in table[:_COLUMNS_SHOWN]
    ]
    more = f"\n  and {len(table) - _COLUMNS_SHOWN:,} more" * (len(table) > _COLUMNS_SHOWN)
    return f"Its columns are:{''.join(lines)}{more}"


def _example(column: Column) -> str:
    first = column.values[0] if column.values else ""
    return "a picture" if isinstance(first, Embedded) and first.is_picture else shown(first)


def flag_for(role: str, column: Column) -> str:
    return f"{COLUMN_FLAGS[role]} {printable(shlex.quote(column.name))}"


def _unclear(table: Sequence[Column], source: object, cause: str) -> UserError:
    texts = [column for column in table if column.mostly(is_sentence)]
    pictures = [c for c in table if _has_pictures(c) or c.mostly(is_url)]
    if len(texts) > 1 and not pictures:
        pair = " ".join(flag_for("caption", column) for column in texts[:2])
        other = f"\nIf each row is a pair of paraphrases, add: --format paraphrases {pair}"
    else:
        other = ""
    pictures = pictures or [column for column in table if column not in texts]
    picture = flag_for("picture", pictures[0]) if pictures else "--image-column NAME"
    captions = [flag_for("caption", column) for column in texts[:3]] or ["--caption-column NAME"]
    choices = "\nor\n".join(f"  {picture} {caption}" for caption in captions)
    return UserError(
        f"{source}: {cause}. {_listing(table)}\nName the columns with flags, such as\n{choices}\n"
        f"--split-column names that of the splits, if there is one.{other}"
    )


def _is_file_name(value: object) -> bool:
    return isinstance(value, str) and is_picture_name(value) and not is_url(value)


def _is_embedded(value: object) -> bool:
    return isinstance(value, Embedded) and value.is_picture


def _has_pictures(column: Column) -> bool:
    return column.mostly(_is_file_name) or column.mostly(_is_embedded)


class _Chooser:
    def __init__(self, table: Sequence[Column], options: ReadOptions, source: object) -> None:
        self._table, self._source, self._flagged = table, source, options.columns
        self._by_name = find_columns(tuple(column.name for column in table))
        self._columns = columns = {
            role: [column_number(table, name, COLUMN_FLAGS[role], source) for name in names]
            for role, names in options.columns.items()
        }
        self.roles = Roles(columns)
        lists = any(table[number].has_lists for number in self._by_name.get("sentences", ()))
        self._has_sets = lists and "caption" not in self._by_name  # As paraphrases come.
        if "picture" not in columns:
            self._choose_picture("caption" in columns)
        # In nested JSON, a row is an element of the innermost list that leads to its picture.
        anchor = columns.get("picture") or columns.get("id")
        self._scope = table[anchor[0]].scope if anchor else ""
        if "caption" not in columns:
            self._choose_caption()
        if "id" not in columns and (ids := self._named("id", self._scope)) and anchor:
            columns["id"] = ids[0][:1]
        if "split" not in columns:
            self._choose_split()
        if anchor:
            self._join_lists(table[anchor[0]])
        others = ("number", "label", *(() if "caption" in options.columns else ("sentences",)))
        columns |= {role: self._by_name[role] for role in others if role in self._by_name}

    def _named(self, role: str, scope: str | None = None, below: bool = False) -> list[list[int]]:
        """Group the columns with a role's names, best first: the least nested, then by name."""
        groups: dict[tuple[int, int, tuple[str, ...]], list[int]] = {}
        for number, column in enumerate(self._table):
            in_scope = scope in (None, column.scope) or (
                below and column.scope.startswith(scope or "")
            )
            if in_scope and (rank := name_rank(role, column.keys[-1])) is not None:
                groups.setdefault((len(column.keys), rank, column.keys[:-1]), []).append(number)
        return [groups[key] for key in sorted(groups)]

    def _doubt(self, text: str) -> None:
        self.roles.doubts.append(f"{self._source}: {printable(text)}")

    def _only(self, numbers: list[int]) -> list[int]:
        if len(numbers) > 1:
            names = " and ".join(self._table[number].name for number in numbers[:2])
            raise _unclear(self._table, self._source, f"both {printable(names)} hold pictures")
        return numbers

    def _choose_picture(self, has_captions: bool) -> None:
        """Choose the column of pictures, or else that of the ids which stand in for them."""
        table, columns = self._table, self._columns
        named = [group[0] for group in self._named("picture")]
        if {"picture", "caption"} <= self._by_name.keys():
            named = [n for n in named if len(table[n].keys) == 1] or named
        named = [n for n in named if len(table[n].keys) == 1 or _has_pictures(table[n])]
        holding = [n for n, column in enumerate(table) if _has_pictures(column)]
        embedded = [n for n in holding if table[n].mostly(_is_embedded)]
        if embedded:
            columns["picture"] = [n for n in named if n in embedded][:1] or self._only(embedded)
        elif named:
            best = next((n for n in named if n in holding), named[0])
            self._only([n for n in named if _are_twins(table[n], table[best])] or [best])
            columns["picture"] = [best]
            if holding and best not in holding:
                self._doubt_picture(best, holding[0])
        elif has_captions or not (holds_pairs(self._by_name) or self._has_sets):
            self._choose_unnamed_picture(holding)
        elif "id" in self._by_name:
            columns.setdefault("id", self._by_name["id"])

    def _choose_unnamed_picture(self, holding: list[int]) -> None:
        table, columns = self._table, self._columns
        bare = [n for n, column in enumerate(table) if plain_name(column.keys[-1]) == "id"]
        if any(column.name in ("annotation_id", "lead_time") for column in table):
            bare = []  # In Label Studio's exports, id is the number of the task.
        stated = [group[0] for group in self._named("id")]
        ids = columns.get("id") or sorted([*stated, *bare], key=lambda n: len(table[n].keys))[:1]
        links = [n for n, column in enumerate(table) if column.mostly(is_url)]
        links = [n for n in links if plain_name(table[n].keys[-1]) in _URL_NAMES][:1] or links
        if holding and not set(ids) & set(holding):
            columns["picture"] = self._only(holding)
        elif ids:
            columns["id"] = ids
            others = links + [n for n, c in enumerate(table) if _PICTURE_WORD.search(c.name)]
            others = [n for n in others if not table[n].mostly(is_sentence)]
            if others and ids[0] in bare and "id" not in self._flagged:
                self._doubt_picture(ids[0], others[0])
        elif links:
            columns["picture"] = self._only(links)

    def _doubt_picture(self, chosen: int, other: int) -> None:
        self._doubt(
            f"pictures are looked up by the column '{self._table[chosen].name}'. If "
            f"'{self._table[other].name}' names them, give "
            f"{flag_for('picture', self._table[other])}."
        )

    def _choose_caption(self) -> None:
        table, groups = self._table, self._named("caption", self._scope, below=True)
        if self._has_sets:  # Only beside a picture is a list of sentences its captions.
            sets = [n for n in self._by_name["sentences"] if table[n].has_lists]
            groups = (groups or [sets]) if "picture" in self._columns else []
        if not any(groups):
            return
        texts = [
            number
            for number, column in enumerate(table)
            if column.mostly(is_sentence) and not self._repeats_names(column)
        ]
        chosen = groups[0]
        # A media library fills in the title with the file's name, and may leave the caption empty.
        if all(not table[n].values or self._repeats_names(table[n]) for n in chosen):
            chosen = next((group for group in groups if group[0] in texts), chosen)
        first = table[chosen[0]]
        rivals = [table[n] for n in texts if n not in chosen and table[n].scope == first.scope]
        rivals = [column for column in rivals if not column.has_lists]
        if self._repeats_names(first) and rivals:
            cause = f"the column '{printable(first.name)}' only repeats the pictures' names"
            raise _unclear(table, self._source, cause)
        for twin in (table[group[0]] for group in groups if group != chosen):
            if twin.keys[-1] == first.keys[-1] and len(twin.keys) == len(first.keys):
                cause = f"both {printable(first.name)} and {printable(twin.name)} hold captions"
                raise _unclear(table, self._source, cause)
        self._columns["caption"] = chosen
        if self._repeats_names(first):
            self._doubt(
                f"the captions in '{first.name}' only repeat the pictures' names. If others are "
                "meant, name them with --caption-column."
            )
        elif rivals and {"picture", "id"} & self._columns.keys():
            self._doubt(
                f"the captions are taken from the column '{first.name}', but '{rivals[0].name}' "
                f"holds sentences too. To take those, give {flag_for('caption', rivals[0])}; to "
                f"confirm the choice, give {flag_for('caption', first)}."
            )

    def _repeats_names(self, column: Column) -> bool:
        pictures = [self._table[number] for number in self._columns.get("picture", ())]
        names = [str(value).rpartition("/")[2] for one in pictures for value in one.values]
        known = {plain_name(part) for name in names for part in (name, name.rpartition(".")[0])}
        return column.mostly(lambda value: plain_name(str(value)) in known - {""})

    def _choose_split(self) -> None:
        """Take a column named split. Any other must also hold the names of splits."""
        table = self._table
        taken = {number for numbers in self._columns.values() for number in numbers}
        near = [
            n for n, c in enumerate(table) if self._scope.startswith(c.scope) and n not in taken
        ]
        near.sort(key=lambda number: -len(table[number].scope))
        names = {number: plain_name(table[number].keys[-1]) for number in near}
        holding = [n for n in near if table[n].mostly(split_word)]
        found = [n for n in near if names[n] == "split" and len(table[n].keys) == 1]
        alike = [n for n in near if names[n] in _SPLIT_NAMES or names[n].endswith("split")]
        found += [n for n in alike if any(map(split_word, table[n].values))]
        found += [n for n in holding if _are_several_splits(table[n])]
        if found:
            self._columns["split"] = found[:1]
        others = [n for n in holding if n not in found[:1] and table[n].scope == self._scope]
        if others and not (found and names[found[0]] == "split"):
            self._doubt(
                f"the column '{table[others[0]].name}' holds {_example(table[others[0]])}, and is "
                f"not used. If it names the splits, give {flag_for('split', table[others[0]])}."
            )

    def _join_lists(self, picture: Column) -> None:
        """Find the ids that join captions to pictures in another list, as in COCO's JSON."""
        table, columns = self._table, self._columns
        apart = [table[n] for n in columns.get("caption", ()) if _lie_apart(table[n], picture)]
        if not apart:
            return
        own = [table[n] for n in columns.get("id", ()) if table[n].scope == apart[0].scope]
        names = ("id", *(column.keys[-1] for column in own))
        keys = [n for n, c in enumerate(table) if c.scope == picture.scope and c.keys[-1] in names]
        if not (own and keys) or own[0].keys[0] == picture.keys[0]:
            raise UserError(
                f"{self._source}: {printable(picture.name)} and {printable(apart[0].name)} lie in "
                "separate lists, so it is unclear which caption is whose. Give --id-column the "
                "key beside the captions that holds the picture's id. Each picture needs a key "
                f"of that name, or an 'id'. {_listing(table)}"
            )
        columns["key"] = [min(keys, key=lambda number: table[number].keys[-1] == "id")]


def _lie_apart(one: Column, other: Column) -> bool:
    return not (one.scope.startswith(other.scope) or other.scope.startswith(one.scope))


def _are_twins(one: Column, other: Column) -> bool:
    """Tell whether two columns differ only in their list, as en[].image and de[].image do."""
    same_name = one.keys[-1] == other.keys[-1] and len(one.keys) == len(other.keys)
    return same_name and (one is other or one.scope != other.scope)


def _are_several_splits(column: Column) -> bool:
    splits = set(map(split_word, column.values))
    return None not in splits and len(splits) > 1
