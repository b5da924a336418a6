"""Read caption and paraphrase files, whose format is recognised from their content."""

import gc
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.pictures import PictureFolder
from paracap.data_shards.readers.containers import open_containers
from paracap.data_shards.readers.inputs import find_sources
from paracap.data_shards.readers.merging import Merger
from paracap.data_shards.readers.options import NO_OPTIONS, ReadOptions
from paracap.data_shards.readers.reading import Reading
from paracap.data_shards.readers.recognition import KINDS, create_reader, recognise
from paracap.data_shards.readers.recognition import READERS as READERS
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import folder_of, split_in_name, split_of_file

log = logging.getLogger(__name__)

_WITHOUT_COLUMNS = {"side-files", "flickr8k", "lines"}


def read_captions(paths: Sequence[Path], options: ReadOptions = NO_OPTIONS) -> Reading:
    """Read and merge files, folders and tars. A picture named twice gets the captions of both."""
    sources, merger = open_containers(find_sources(paths, options)), Merger()
    several = len({source.path for source in sources}) > 1
    in_several_folders = len({folder_of(source.path) for source in sources}) > 1
    folders = {path: PictureFolder(path) for path in {s.pictures for s in sources} if path}
    with _no_cycle_collection():
        while sources:
            source = sources.pop(0)  # Its text is freed before the next is read.
            found = _read(source)
            if source.pictures:
                folders[source.pictures].attach(found.images)
            if not any(image.split for image in found.images):
                split = source.split or (
                    _named_split(source, in_several_folders) if several else None
                )
                for image in found.images:
                    image.split = split
            found.note_splits_of_left_out()
            found.excuse_blank_splits()
            merger.add(found, source.path)
        return merger.finish()


@contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """Pause the garbage collector, since reading makes millions of objects and no cycles."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(source: Source) -> Reading:
    name = source.format or recognise(source)
    reader = create_reader(name)
    if source.kind not in reader.takes:
        raise UserError(
            f"{source.path}: --format {name} reads {KINDS[reader.takes[0]]}, not "
            f"{KINDS[source.kind]}. Leave out --format."
        )
    if source.options.columns and name in _WITHOUT_COLUMNS:
        log.warning(
            f"{source.name} is read as {name}, so the flags for columns do not apply to it."
        )
    found = reader.read(source)
    found.formats = [name]
    for note, count in found.notes.items():
        log.warning(f"{source.name}: {count:,} {note}.")
    if not found.images:
        cause = "Check that it is the right file."
        if found.left_out:
            cause = f"Mend its entries, such as {found.left_out[0]}."
        elif found.not_paraphrases:
            rule = source.options.keep_pairs
            cause = (
                f"No pair fits --keep-pairs {rule}." if rule else "All its pairs are labelled 0."
            )
        lack = "holds no paraphrases" if found.text_only else "names no pictures"
        raise UserError(f"{source.name} {lack} that can be used. {cause}")
    return found


def _named_split(source: Source, in_several_folders: bool) -> str | None:
    """Return the split that the name of one of several inputs has, or that of its own folder."""
    return split_of_file(source.path) if in_several_folders else split_in_name(source.path.stem)
