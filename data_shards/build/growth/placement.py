"""Decide which shards an update keeps and which it writes, on any machine alike.

A known image stays in its shard, and new ones go to the end of their split. A shard that changes
gets a new name from a hash of its content, so the old data is whole until the manifest is replaced.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Generic

from paracap.data_shards.build.growth.inventory import OldShard
from paracap.data_shards.build.growth.recognition import Candidate
from paracap.data_shards.build.plan import Origin, stored_rank
from paracap.data_shards.common.files import fingerprint


@dataclass(frozen=True)
class Placement(Generic[Origin]):
    shards: dict[str, list[Candidate[Origin]]]  # By their stems, in the stored order.
    recovered: int  # Images that took the places of those in shards without a readable index.


def place(
    candidates: Sequence[Candidate[Origin]],
    old: Mapping[str, OldShard],
    shard_size: int,
    same_captions: bool,
) -> Placement[Origin]:
    """`same_captions` says that no id, name, split or caption of the whole input has changed."""
    groups: dict[str, list[Candidate[Origin]]] = {stem: [] for stem in old}
    newcomers: dict[str, list[Candidate[Origin]]] = {}
    for candidate in sorted(candidates, key=_rank):
        entry, split = candidate.entry, str(candidate.member.image.split)
        if entry and entry.split == split:
            groups[entry.stem].append(candidate)
        else:
            newcomers.setdefault(split, []).append(candidate)
    recovered = 0
    for split, waiting in newcomers.items():
        stems = [stem for stem in old if stem.startswith(f"{split}-")]
        for stem in (stem for stem in stems if not old[stem].entries):
            groups[stem], waiting = waiting[: (size := old[stem].shard.images)], waiting[size:]
            recovered += len(groups[stem])
        start = 0
        for stem in _last_and_further(split, stems):
            if start >= len(waiting):
                break
            room = max(shard_size - len(group := groups.setdefault(stem, [])), 0)
            groups[stem] = sorted(group + waiting[start : start + room], key=_rank)
            start += room
    shards = {
        stem if _holds(old.get(stem), group, same_captions) else _new_stem(stem, group): group
        for stem, group in sorted(groups.items())
        if group
    }
    return Placement(shards, recovered)


def _rank(candidate: Candidate[Origin]) -> int:
    return stored_rank(candidate.member.image)


def _last_and_further(split: str, stems: Sequence[str]) -> Iterator[str]:
    yield from stems[-1:]
    first = int(stems[-1].partition(".")[0].rpartition("-")[2]) + 1 if stems else 0
    yield from (f"{split}-{number:06d}" for number in count(first))


def _holds(old: OldShard | None, group: Sequence[Candidate[Origin]], same_captions: bool) -> bool:
    """Tell whether a shard holds exactly these images, or did before it was damaged."""
    if old is None or len(group) != old.shard.images:
        return False
    if old.is_intact:
        return [one.entry for one in group if one.is_unchanged] == old.entries
    pictures = [(entry.key, entry.checksum) for entry in old.entries]
    return same_captions and pictures in ([], [(one.key, one.checksum) for one in group])


def _new_stem(stem: str, group: Sequence[Candidate[Origin]]) -> str:
    images = ((one.member.image, one.checksum) for one in group)
    content = [(image.id, image.file, image.captions, checksum) for image, checksum in images]
    return f"{stem.partition('.')[0]}.{fingerprint(content)}"
