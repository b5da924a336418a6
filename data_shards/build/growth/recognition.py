"""Recognise the input's images among the stored samples, and so settle their splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from paracap.data_shards.build.growth.inventory import Entry, Inventory
from paracap.data_shards.build.plan import Member, Origin
from paracap.data_shards.build.sources.duplicates import rank

# Two records are of one picture if they agree in these fields, and the surest sign comes first.
# An id alone says little, since many files number their rows.
_SIGNS = (("key", "checksum"), ("file", "checksum"), ("checksum",), ("key", "file"), ("file",))


@dataclass(slots=True)
class Candidate(Generic[Origin]):
    """A usable image of the input, and the stored sample that it is a version of, if any."""

    member: Member[Origin]
    checksum: str
    entry: Entry | None = None

    @property
    def key(self) -> str:
        return str(self.member.image.id)

    @property
    def file(self) -> str:
        return self.member.image.file

    @property
    def is_unchanged(self) -> bool:
        image, entry = self.member.image, self.entry
        now = image.id, image.file, self.checksum, hash(tuple(image.captions))
        return entry is not None and now == (entry.id, entry.file, entry.checksum, entry.captions)


def recognise(candidates: Sequence[Candidate[Origin]], entries: Sequence[Entry]) -> None:
    """Give each candidate its entry. No entry is given twice."""
    for fields in _SIGNS:
        taken = {candidate.entry for candidate in candidates}
        free: dict[tuple[object, ...], list[Entry]] = {}
        for entry in reversed(entries):
            if entry not in taken:
                free.setdefault(tuple(getattr(entry, name) for name in fields), []).append(entry)
        for candidate in (one for one in candidates if one.entry is None):
            sign = tuple(getattr(candidate, name) for name in fields)
            if any(sign) and free.get(sign):
                candidate.entry = free[sign].pop()


def settled_splits(candidates: Sequence[Candidate[Origin]], inventory: Inventory) -> list[str]:
    """Return each candidate's split, which for a known picture or a copy of one is the stored one.

    A picture without captions was never trained on or scored, so it is free to move.
    """
    captioned = (entry for entry in inventory.entries if entry.has_captions and entry.checksum)
    stored = {e.checksum: e.split for e in sorted(captioned, key=lambda entry: rank(entry.split))}
    homes = inventory.former_splits | stored

    def split_of(candidate: Candidate[Origin]) -> str:
        image, entry = candidate.member.image, candidate.entry
        given = str(image.split)
        if not image.captions:
            return given
        earlier = entry.split if entry and entry.has_captions else None
        if entry and earlier and entry.checksum == candidate.checksum:
            return earlier
        was_dropped = (given, image.file) in inventory.dropped_copies
        if was_dropped and rank(given) < rank(stored.get(candidate.checksum)):
            return given  # It is no new copy, and stays left out.
        return homes.get(candidate.checksum) or earlier or given

    return list(map(split_of, candidates))
