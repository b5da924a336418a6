"""Where samples come from: pictures, given features, or the sentences alone."""

import hashlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from paracap.data_shards.build.plan import Member, Origin
from paracap.data_shards.format.records import Identity, LeftOut, Sample


@dataclass(slots=True)
class Outcome:
    """What became of one member."""

    checksum: str  # Of its input, to tell later whether that has changed. Empty if it has none.
    sample: Sample | None = None
    faults: list[LeftOut] = field(default_factory=list)
    is_duplicate: bool = False  # A more held-out split has the same input, so there is no sample.


Outcomes = Generator[Outcome, None, None]


class FeatureSource(Protocol[Origin]):
    """Until it is started, it can be sent to another process."""

    def start(self) -> Identity | None:
        """Load what `make` needs."""

    def make(self, shards: Sequence[Sequence[Member[Origin]]]) -> Outcomes:
        """An outcome for each member, in order. No shard's outcomes depend on the other shards."""

    def checksums(self, members: Sequence[Member[Origin]]) -> Outcomes:
        """The checksums of `make`, and its faults of kind "row", without its slow work."""


def checksum(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


class TextSource:
    def start(self) -> None:
        return None

    def make(self, shards: Sequence[Sequence[Member[None]]]) -> Outcomes:
        for image in (member.image for members in shards for member in members):
            yield Outcome("", Sample(image.id, image.file, (0, 0), image.captions))

    def checksums(self, members: Sequence[Member[None]]) -> Outcomes:
        return self.make([members])
