"""Make samples that hold a set of sentences, with the vectors of its first ones."""

import json
import logging
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING

import numpy as np

from paracap.data_shards.build.plan import Member
from paracap.data_shards.build.sources.base import Outcome, Outcomes, checksum
from paracap.data_shards.format.records import Identity, Regions, Sample

if TYPE_CHECKING:  # It imports torch.
    from paracap.data_shards.extractors.text_tower import TextTower

log = logging.getLogger(__name__)


class SentenceVectorSource:
    def __init__(self, load_tower: Callable[[], "TextTower"], per_set: int) -> None:
        self._load_tower, self._per_set = load_tower, per_set

    def start(self) -> Identity:
        self._tower = self._load_tower()
        return self._tower.identity | {"vectors": self._per_set}

    def make(self, shards: Sequence[Sequence[Member[None]]]) -> Outcomes:
        tower, size = self._tower, max(self._tower.batch // self._per_set, 1)
        if cut := tower.count_cut(text for own in shards for m in own for text in self._read(m)):
            log.warning(
                f"{cut:,} sentence(s) are longer than the text tower's {tower.length} tokens. Only "
                "their vectors leave out the rest."
            )
        # Rounding may depend on the batch, so no batch spans two shards.
        for batch in (own[at : at + size] for own in shards for at in range(0, len(own), size)):
            sets = list(map(self._read, batch))
            vectors = tower.embed([text for texts in sets for text in texts])
            by_set = np.split(vectors, np.cumsum(list(map(len, sets)))[:-1])
            for member, rows, outcome in zip(batch, by_set, self.checksums(batch), strict=True):
                image, regions = member.image, Regions(rows, np.zeros((len(rows), 4), np.float32))
                outcome.sample = Sample(image.id, image.file, (0, 0), image.captions, regions)
                yield outcome

    def checksums(
        self, members: Sequence[Member[None]], trusted: Container[str] | None = None
    ) -> Outcomes:
        for member in members:
            yield Outcome(checksum(json.dumps(self._read(member)).encode()))

    def _read(self, member: Member[None]) -> list[str]:
        return member.image.captions[: self._per_set]
