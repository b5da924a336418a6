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
from paracap.data_shards.readers.options import ReadOptions
from paracap.data_shards.readers.source import Source

_TAR_ENDS = (".tar", ".tar.gz", ".tgz")
_RANGE = re.compile(r"\{-?(\d+)\.\.-?(\d+)")


def find_sources(patterns: Sequence[Path], options: ReadOptions) -> list[Source]:
    """Return a source for each file or folder, and one for all tars together.

    The tars are one source because the samples of one picture may lie in several of them.
    """
    paths = {os.path.abspath(path): path for pattern in patterns for path in _expand(pattern)}
    sources, tars = [], []
    for path in paths.values():
        source = Source(path, options=options)
        if path.is_dir() and (inside := _tars_in(source)):
            tars += inside
        elif path.is_file() and _is_tar(source):
            tars.append(path)
        else:
            sources.append(source)
    return [*sources, Source(tars[0], sorted(set(tars)), options)] if tars else sources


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


def _tars_in(folder: Source) -> list[Path]:
    """Return a folder's tars, unless they are only archives beside its captions or pictures."""
    suffixes = {path.suffix.lower() for path in folder.files}
    token_file = any(path.name == "Flickr8k.token.txt" for path in folder.files)
    if token_file or suffixes & {".jsonl", ".csv", *EXTENSIONS}:
        return []
    return [path for path in folder.files if path.name.lower().endswith(_TAR_ENDS)]


def _is_tar(source: Source) -> bool:
    if source.head[257:263] in (b"ustar\0", b"ustar "):
        return True
    return source.path.suffix.lower() == ".tar" and source.kind == "file" and not source.binary_kind
