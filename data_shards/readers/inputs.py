"""From the paths and brace patterns that a user names to the sources that readers take."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from braceexpand import braceexpand

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import COMPRESSED
from paracap.data_shards.format.pictures import EXTENSIONS
from paracap.data_shards.readers.limits import PATTERN_FILES
from paracap.data_shards.readers.source import Source

_TOKEN_FILE = "Flickr8k.token.txt"
_RANGE = re.compile(r"\{-?(\d+)\.\.-?(\d+)")
_NOT_TEXT = {
    **COMPRESSED,
    b"PK\x03\x04": "a zip or Excel file. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel file. Save the sheet as CSV",
    b"PAR1": "a Parquet file. Save its columns of pictures and captions as CSV",
    b"\xff\xd8\xff": "a picture. Name a caption file, or a folder of pictures with side files",
    b"\x89PNG": "a picture. Name a caption file, or a folder of pictures with side files",
}


def find_sources(patterns: Sequence[Path]) -> list[Source]:
    """All tars form one source, since the samples of one picture may lie in several."""
    paths = {os.path.abspath(path): path for pattern in patterns for path in _expand(pattern)}
    sources, tars = [], []
    for path in paths.values():
        if (path / _TOKEN_FILE).is_file():
            sources.append(Source(path / _TOKEN_FILE))
        elif path.is_dir() and (inside := _tars_in(path)):
            tars += inside
        elif path.is_file() and _is_tar(path):
            tars.append(path)
        else:
            sources.append(Source(path))
    return [*sources, Source(tars[0], sorted(set(tars)))] if tars else sources


def _expand(pattern: Path) -> Iterator[Path]:
    text = str(pattern)
    if "{" not in text or os.path.exists(pattern):
        yield pattern
        return
    sizes = [abs(int(last[:20]) - int(first[:20])) + 1 for first, last in _RANGE.findall(text)]
    if math.prod(sizes) > PATTERN_FILES:
        raise UserError(f"{pattern} names more than {PATTERN_FILES:,} files. Check its range.")
    try:
        for name in braceexpand(text, escape=False):
            if not os.path.exists(name):
                raise UserError(f"{name} is missing, which {pattern} names. Check the pattern.")
            yield Path(name)
    except ValueError:  # Unbalanced braces are part of a name.
        yield pattern


def _tars_in(folder: Path) -> list[Path]:
    """Tars that are the data set, not an archive of the pictures beside them."""
    files = Source(folder).files
    lone = not {path.suffix.lower() for path in files} & {".jsonl", ".csv", *EXTENSIONS}
    return [path for path in files if path.suffix.lower() == ".tar"] if lone else []


def _is_tar(path: Path) -> bool:
    """Other files that are not text are refused here, by what they are."""
    with path.open("rb") as stream:
        head = stream.read(512)
    if head[257:263] in (b"ustar\0", b"ustar "):
        return True
    for mark, kind in _NOT_TEXT.items():
        if head.startswith(mark):
            raise UserError(f"{path} is {kind}.")
    return path.suffix.lower() == ".tar"
