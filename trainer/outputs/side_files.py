"""A text file beside each picture, with a line for each caption."""

import logging
import os
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.pictures import EXTENSIONS
from paracap.trainer.inference.generation import Candidate
from paracap.trainer.outputs.base import Output, write_claimed
from paracap.trainer.outputs.journal import Journal, Photo

log = logging.getLogger(__name__)

SIDE_EXTENSIONS = (".txt", ".caption")
_PICTURE_ENDS = [*EXTENSIONS, *map(str.upper, EXTENSIONS)]


class SideFiles(Output):
    """Its `path` is only the extension."""

    @property
    def journal_path(self) -> Path:
        if not self.root.is_dir():
            raise UserError(f"No side file can be written into {self.root}. Unpack it first.")
        return self.root / ".side-files.journal"

    def check(self, journal: Journal) -> None:
        """A side file of the user's is no fault: its photo is passed over."""

    def _place(self, photo: Photo) -> Path:
        whole, stem = Path(f"{photo.path}{self.path}"), str(photo.path.with_suffix(""))
        twins = (stem + end for end in _PICTURE_ENDS if end.lower() != photo.path.suffix.lower())
        is_needed = whole.exists() or any(map(os.path.exists, twins))
        return whole if is_needed else Path(f"{stem}{self.path}")

    def wants(self, photo: Photo, journal: Journal) -> bool:
        """A draft must not stand before any side file of the user's, whatever its extension."""
        names = (photo.path, photo.path.with_suffix(""))
        places = (Path(f"{name}{end}") for name in names for end in SIDE_EXTENSIONS)
        return self.overwrite or all(map(journal.may_replace, places))

    def add(self, photo: Photo, found: list[Candidate], journal: Journal) -> None:
        path, text = self._place(photo), "".join(f"{one.text}\n" for one in found)
        is_there = path.is_file() and path.read_bytes() == text.encode()
        if not is_there and self.wants(photo, journal):
            write_claimed(path, [text], journal)

    def finish(self, journal: Journal) -> None:
        if kept := sum(not self.wants(photo, journal) for photo, _ in journal.photos()):
            log.warning(
                f"{kept:,} photo(s) keep a side file that is not as Paracap left it. To replace "
                "those, add --overwrite."
            )
