"""List the files that users give, and recognise compressed ones."""

import logging
import os
from collections.abc import Container
from pathlib import Path

from paracap.data_shards.common.errors import describe_error

# By a file's first bytes.
COMPRESSED = {
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
    b"\xfd7zXZ": "compressed. Unpack it with unxz",
    b"\x28\xb5\x2f\xfd": "compressed. Unpack it with unzstd",
}


def list_files(folder: Path, suffixes: Container[str] | None = None) -> list[Path]:
    """Return all files below `folder`, without hidden files and macOS's resource forks."""
    found = []
    visited = set()

    def warn(error: OSError) -> None:
        logging.getLogger(__name__).warning(f"Not searched: {describe_error(error)}")

    for parent, folders, names in os.walk(folder, onerror=warn, followlinks=True):
        if os.path.realpath(parent) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if name != "__MACOSX" and name[0] != ".")
        found += [
            Path(parent, name)
            for name in sorted(names)
            if name[0] != "."
            and (suffixes is None or os.path.splitext(name)[1].lower() in suffixes)
        ]
    return found
