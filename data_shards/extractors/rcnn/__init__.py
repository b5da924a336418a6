"""Extract regions with a Faster R-CNN of detectron2, which is optional and imported only here."""

import importlib.util
import os
from pathlib import Path

from paracap.data_shards.common.errors import UserError

VISUAL_GENOME = "visual-genome"
INSTALL = (
    "Its makers install it with: python -m pip install --no-build-isolation "
    "'git+https://github.com/facebookresearch/detectron2.git'. "
    "docs/extractors.md also shows a way without a compiler."
)


def is_config(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return name == VISUAL_GENOME or (suffix in (".yaml", ".yml", ".py") and not os.path.isdir(name))


def library_folder() -> Path:
    """Return detectron2's folder without importing it, which takes seconds."""
    package = importlib.util.find_spec("detectron2")
    if package is None or package.origin is None:  # A clone in the working folder has no origin.
        raise UserError(f"This extractor needs detectron2, which is not installed. {INSTALL}")
    return Path(package.origin).parent
