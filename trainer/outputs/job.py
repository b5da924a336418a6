"""Captioning photos into an output, from where an earlier command has left off."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import is_folder
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.pictures import BadPictureError, list_pictures, open_picture
from paracap.trainer.inference.generation import Candidate, unmet
from paracap.trainer.outputs.base import Output
from paracap.trainer.outputs.journal import Photo, open_journal
from paracap.trainer.outputs.review import ReviewPage
from paracap.trainer.outputs.side_files import SIDE_EXTENSIONS, SideFiles
from paracap.trainer.outputs.tables import CocoResults, CsvTable, JsonLines

log = logging.getLogger(__name__)

Stream = Callable[[Iterable[Image.Image]], Iterator[list[Candidate]]]
_FILES = {".csv": CsvTable, ".jsonl": JsonLines, ".json": CocoResults, ".html": ReviewPage}


def choose_output(out: Path, named: Sequence[Path], overwrite: bool) -> Output:
    kind = SideFiles if str(out) in SIDE_EXTENSIONS else _FILES.get(out.suffix.lower())
    if kind is None:
        raise UserError(
            f"--out {out} must end in {', '.join(_FILES)}. For a side file beside each picture, "
            "give only its extension: --out .txt"
        )
    folders = (os.path.abspath(path if is_folder(path) else path.parent) for path in named)
    return kind(out, Path(os.path.commonpath(list(folders))), overwrite)


def pictures_in(named: Iterable[Path]) -> Iterator[Path]:
    for path in named:
        pictures = list_pictures(path) if is_folder(path) else iter([path])
        if (first := next(pictures, None)) is None:
            raise UserError(f"{path} holds no pictures. Name photos, or a folder that has some.")
        yield first
        yield from pictures


def open_or_warn(path: Path) -> Image.Image | None:
    try:
        return open_picture(path)
    except BadPictureError as error:
        log.warning(f"No caption for {error}")
        return None


def caption_into(
    output: Output, named: Sequence[Path], stream: Stream, settings: str
) -> dict[str, int]:
    """Caption the photos that have no caption under these `settings`, and return the counts."""
    counts = dict.fromkeys(("captioned", "resumed", "kept", "failed"), 0)
    waiting: deque[Photo] = deque()  # Read, but not yet captioned.
    with open_journal(output.journal_path, settings) as journal:
        output.check(journal)
        journal.take(pictures_in(named))

        def pictures(progress: Progress) -> Iterator[Image.Image]:
            for photo, found in journal.photos():
                progress.advance()
                if not output.wants(photo, journal):
                    counts["kept"] += 1
                elif found:
                    counts["resumed"] += 1
                    output.add(photo, found, journal)
                elif picture := open_or_warn(photo.path):
                    waiting.append(photo)
                    output.see(photo, picture)
                    yield picture
                else:
                    counts["failed"] += 1

        with Progress("Captioning", journal.count(), "photos") as progress:
            for found in stream(pictures(progress)):
                photo = waiting.popleft()
                counts["captioned" if found else "failed"] += 1
                if found:
                    journal.add(photo, found)
                    output.add(photo, found, journal)
                else:
                    log.warning(unmet(photo.path))
        if counts["failed"] == journal.count():
            raise UserError(f"No photo has a caption, so {output.path} is not written.")
        output.finish(journal)
    return counts
