"""Java's options and pycocoevalcap's files, for METEOR and SPICE."""

import importlib.util
from pathlib import Path

JAVA_OPTIONS = (
    "-Dfile.encoding=UTF-8",
    # METEOR parses its own statistics by the locale, and misreads them under a decimal comma.
    "-Duser.language=en",
    "-Duser.country=US",
    "-Duser.language.format=en",
    "-Duser.country.format=US",
    # Java's own messages would land among the answers, and a killed Java leaves its perf file.
    "-XX:+DisplayVMOutputToStderr",
    "-XX:-UsePerfData",
)


def packaged_file(*names: str) -> Path | None:
    """Find a file of pycocoevalcap, without the import that would write into site-packages."""
    package = importlib.util.find_spec("pycocoevalcap")
    folders = (package and package.submodule_search_locations) or ()
    paths = (Path(folder, *names).absolute() for folder in folders)
    return next((path for path in paths if path.is_file()), None)
