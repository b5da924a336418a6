"""Turn the paths and brace patterns that a user names into the sources that readers take."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from braceexpand import braceexpand

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.pictures import EXTENSIONS
from paracap.data_shards.readers.limits import PATTERN_FILES
from paracap.data_shards.readers.source import Source, binary_kind

_TOKEN_FILE = "Flickr8k.token.txt"
_RANGE = re.compile(r"\{-?(\d+)\.\.-?(\d+)")


def find_sources(patterns: Sequence[Path]) -> list[Source]:
    """Return a source for each file or folder, and one for all tars together.

    The tars are one source because the samples of one picture may lie in several of them.
    """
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
    """Return a folder's tars, unless they are only archives beside its captions or pictures."""
    files = Source(folder).files
    lone = not {path.suffix.lower() for path in files} & {".jsonl", ".csv", *EXTENSIONS}
    return [path for path in files if path.suffix.lower() == ".tar"] if lone else []


def _is_tar(path: Path) -> bool:
    with path.open("rb") as stream:
        head = stream.read(512)
    if head[257:263] in (b"ustar\0", b"ustar "):
        return True
    return path.suffix.lower() == ".tar" and not binary_kind(path)
