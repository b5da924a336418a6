"""The folders that lie at the top of a checkout, and inside the package once it is installed."""

from pathlib import Path


def resource_folder(name: str) -> Path:
    package = Path(__file__).resolve().parent
    return package / name if (package / name).is_dir() else package.parent / name
