"""What all kinds of output share."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import replacing
from paracap.data_shards.readers.reading import printable
from paracap.trainer.evaluation.output_files import require_writable
from paracap.trainer.inference.generation import Candidate
from paracap.trainer.outputs.journal import Journal, Photo

log = logging.getLogger(__name__)

_LOST_IN_A_TABLE = re.compile(r"[\ud800-\udfff]")  # Bytes that are not UTF-8.


class Output:
    """A single file, which is written once all photos have their captions."""

    def __init__(self, path: Path, root: Path, overwrite: bool) -> None:
        """`root` is the folder that holds all photos. Their names are relative to it."""
        self.path, self.root, self.overwrite = path, root, overwrite

    @property
    def journal_path(self) -> Path:
        require_writable(self.path, "--out")
        return self.path.with_name(f".{self.path.name}.journal")

    def check(self, journal: Journal) -> None:
        if not (self.overwrite or journal.may_replace(self.path)):
            raise UserError(
                f"{self.path} exists, and is not as `caption --out` left it. Choose another --out, "
                "or add --overwrite."
            )

    def wants(self, photo: Photo, journal: Journal) -> bool:
        return True

    def see(self, photo: Photo, picture: Image.Image) -> None:
        """Use a picture while it is decoded."""

    def add(self, photo: Photo, found: list[Candidate], journal: Journal) -> None:
        """Take a photo's captions as soon as they are known."""

    def finish(self, journal: Journal) -> None:
        self.check(journal)  # Someone may have edited the last version meanwhile.
        write_claimed(self.path, self.pieces(journal), journal)

    def pieces(self, journal: Journal) -> Iterator[str]:
        """Yield the file's text."""
        raise NotImplementedError

    def name_of(self, photo: Photo) -> str:
        """Name a photo so that no spreadsheet takes it for a formula, and no reader trims it."""
        name = photo.path.relative_to(self.root).as_posix()
        if _LOST_IN_A_TABLE.search(name):
            log.warning(f"{printable(name)} cannot be named in a table. To train on it, rename it.")
        return name if name[0].isalnum() or name[0] == "_" else f"./{name}"


def captioned(journal: Journal) -> Iterator[tuple[Photo, list[Candidate]]]:
    return (row for row in journal.photos() if row[1])


def write_claimed(path: Path, pieces: Iterable[str], journal: Journal) -> None:
    with replacing(path) as temporary:
        with temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            stream.writelines(pieces)
        journal.claim(path, temporary)
