"""Models by their name on the Hugging Face hub: Paracap's own, and vision-language models."""

import os
import re
from functools import cache
from pathlib import Path

from paracap.data_shards.common.hub import download
from paracap.data_shards.extractors.vision_language.checkpoint import CONFIG, Checkpoint

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILES = ["*.json", "*.safetensors", "*.model"]


def is_hub_name(path: Path) -> bool:
    """Recognise OWNER/NAME, where OWNER is nothing here. A misspelt run or results file is none."""
    is_ours = path.parent.name == "runs" or path.suffix == ".json"
    return bool(_NAME.fullmatch(str(path))) and not (is_ours or os.path.lexists(path.parent))


@cache
def download_model(name: str) -> Path:
    if "model_type" in Checkpoint(download_config(name)).config:
        return Checkpoint.find(name).folder
    return download(name, _FILES)


@cache
def download_config(name: str) -> Path:
    """Return a folder that has a model's configs, and perhaps nothing else."""
    return download(name, [CONFIG, "paracap.json"])
