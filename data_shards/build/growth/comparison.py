"""Compare the recognised input with the stored samples."""

from collections.abc import Sequence

from paracap.data_shards.build.changes import Changes
from paracap.data_shards.build.growth.inventory import Entry
from paracap.data_shards.build.growth.recognition import Candidate
from paracap.data_shards.build.plan import Origin


def compare(candidates: Sequence[Candidate[Origin]], entries: Sequence[Entry]) -> Changes:
    changes, staying = Changes(), {candidate.entry for candidate in candidates}
    changes.images["removed"] = [_name(entry) for entry in entries if entry not in staying]
    for candidate in candidates:
        image, entry = candidate.member.image, candidate.entry
        found = {"added": True}
        if entry:
            found = {"replaced": entry.checksum != candidate.checksum}
            found["moved"] = entry.split != image.split
            if entry.file is not None:
                found["recaptioned"] = entry.captions != hash(tuple(image.captions))
                found["renamed"] = (entry.id, entry.file) != (image.id, image.file)
        for kind in filter(found.get, found):
            changes.images[kind].append(_name(candidate))
    return changes


def _name(one: Entry | Candidate[Origin]) -> str:
    return one.file or f"id {one.key}"
