"""Exported models by their name on the Hugging Face hub."""

import os
import re
from functools import cache
from pathlib import Path

from paracap.data_shards.common.errors import UserError

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILES = ["*.json", "*.safetensors", "*.model"]


def is_hub_name(path: Path) -> bool:
    """OWNER/NAME, where OWNER is nothing here. A misspelt run or results file is none."""
    is_ours = path.parent.name == "runs" or path.suffix == ".json"
    return bool(_NAME.fullmatch(str(path))) and not (is_ours or os.path.lexists(path.parent))


@cache
def download_model(name: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # The hub client's errors share no base class.
        raise UserError(
            f"{name} is no folder, and cannot be downloaded from the hub "
            f"({str(error).strip().splitlines()[0]}). Check the name and the connection."
        ) from None
