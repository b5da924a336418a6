"""What a reader is."""

from typing import Protocol

from paracap.data_shards.readers.reading import Reading
from paracap.data_shards.readers.source import Source


class Reader(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def takes(self) -> tuple[str, ...]:
        """The kinds of source that it reads."""

    def recognises(self, source: Source) -> bool: ...

    def read(self, source: Source) -> Reading: ...
