"""The protocol of a source of samples, and the source that gives sentences alone."""

import hashlib
from collections.abc import Container, Generator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from paracap.data_shards.build.plan import Member, Origin
from paracap.data_shards.format.records import Identity, LeftOut, Sample


@dataclass(slots=True)
class Outcome:
    """The result for one image: its sample, or the reasons why it has none."""

    checksum: str  # Of its input, to tell later whether that has changed. Empty if it has none.
    sample: Sample | None = None
    faults: list[LeftOut] = field(default_factory=list)
    is_duplicate: bool = False  # A more held-out split has the same input, so there is no sample.


Outcomes = Generator[Outcome, None, None]


class FeatureSource(Protocol[Origin]):
    """Turns images into samples. It must be picklable until `start` is called."""

    def start(self) -> Identity | None:
        """Load what `make` needs, and return the identity of the features' extractor."""

    def make(self, shards: Sequence[Sequence[Member[Origin]]]) -> Outcomes:
        """Yield an outcome for each image, in order. No shard's outcomes depend on another's."""

    def checksums(
        self, members: Sequence[Member[Origin]], trusted: Container[str] | None = None
    ) -> Outcomes:
        """Yield the checksums and the "row" faults that `make` would. It needs no `start`.

        If `trusted` is given, yield all faults, but take the inputs with those checksums as good.
        """


def checksum(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


class TextSource:
    def start(self) -> None:
        return None

    def make(self, shards: Sequence[Sequence[Member[None]]]) -> Outcomes:
        for image in (member.image for members in shards for member in members):
            yield Outcome("", Sample(image.id, image.file, (0, 0), image.captions))

    def checksums(
        self, members: Sequence[Member[None]], trusted: Container[str] | None = None
    ) -> Outcomes:
        return self.make([members])
