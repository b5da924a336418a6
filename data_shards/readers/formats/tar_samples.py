"""Group the members of a tar into samples, by WebDataset's convention of KEY.EXTENSION."""

import os
import re
import tarfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from paracap.data_shards.readers.tables.columns import is_picture_name

Members = dict[str, tarfile.TarInfo]  # A sample's "picture", "text" and "json".

_MORE_EXTENSIONS = re.compile(r"(?:\.[A-Za-z][\w-]*)+\Z")  # As in a.caption.txt, but not a.2.txt.


def group_samples(
    members: Sequence[tarfile.TarInfo], text_ends: Sequence[str]
) -> tuple[list[tuple[str, Members]], list[str]]:
    """Return the samples with their keys, and the names of the members that are not used.

    A sample is a run of members with one key. A key that comes again starts another sample, unless
    it only completes the earlier one, as in the tar of an unsorted folder.
    """
    parts, unused = [], []
    for member in members:
        if part := _key_and_role(member.name, text_ends):
            parts.append((*part, member))
        else:
            unused.append(member.name)
    keys = _keys([(key, role) for key, role, _ in parts])
    samples: list[tuple[str, Members]] = []
    latest: dict[str, Members] = {}
    names: dict[str, set[str]] = defaultdict(set)  # Those that each key's latest sample has seen.

    def rank(member: tarfile.TarInfo) -> tuple[int, bool]:
        return member.name.count("."), not member.name.lower().endswith(text_ends[0])

    for key, run in groupby(parts, lambda part: keys[part[0]]):
        own = [(role, member) for _, role, member in run]
        if any(member.name in names[key] for _, member in own):
            del latest[key]
        for role, member in own:
            if key not in latest or member.name in names[key]:
                samples.append((key, {}))
                latest[key], names[key] = samples[-1][1], set()
            names[key].add(member.name)
            kept, *others = sorted({latest[key].get(role, member): 0, member: 0}, key=rank)
            latest[key][role] = kept
            unused += [other.name for other in others]
    return samples, unused


def _key_and_role(name: str, text_ends: Sequence[str]) -> tuple[str, str] | None:
    for end in text_ends:
        if name.lower().endswith(end):
            return name[: -len(end)], "text"
    key, extension = os.path.splitext(name)
    if is_picture_name(extension):
        return key, "picture"
    return (key, "json") if extension.lower() == ".json" else None


def _keys(parts: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Map each name up to its last dot to a key, which is shorter if only that has a partner."""
    shorter = {key: _MORE_EXTENSIONS.sub("", key) for key, _ in parts}
    roles: dict[str, set[str]] = defaultdict(set)
    for key, role in parts:
        roles[key].add(role)

    def is_whole(found: set[str]) -> bool:
        return "picture" in found and len(found) > 1

    pooled: dict[str, set[str]] = defaultdict(set)
    for key, found in roles.items():
        if key == shorter[key] or not is_whole(found):
            pooled[shorter[key]] |= found
    keys = {
        key: shorter[key] if not is_whole(found) and is_whole(pooled[shorter[key]]) else key
        for key, found in roles.items()
    }
    for key, found in roles.items():  # The text of my.dog.jpg may be my.dog.jpg.txt.
        if "picture" not in found and "picture" in roles.get(stem := key.rpartition(".")[0], ()):
            keys[key] = keys[stem]
    return keys
