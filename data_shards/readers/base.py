"""The protocol that every reader of caption files follows."""

from typing import Protocol

from paracap.data_shards.readers.reading import Reading
from paracap.data_shards.readers.source import Source


class Reader(Protocol):
    """A reader of one format. Its class is called without arguments."""

    @property
    def takes(self) -> tuple[str, ...]:
        """The kinds of source that it reads: "file", "folder" or "tars"."""

    def recognises(self, source: Source) -> bool:
        """Tell from its content whether a source is in this format."""

    def read(self, source: Source) -> Reading:
        """Return the pictures and their captions.

        Pass each caption through `Reading.add_caption`, and each broken entry to
        `Reading.leave_out`, so that nothing is skipped silently.
        """
