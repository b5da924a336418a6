"""Download models from the Hugging Face hub."""

import os
from pathlib import Path

from paracap.data_shards.common.errors import UserError


def download(
    name: str, patterns: list[str], *, cached_only: bool = False, examples: str = ""
) -> Path:
    """Return the folder in the hub's cache that has a model's files which match `patterns`.

    `examples` are right names, for the error. With `cached_only`, the hub is not asked.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, local_files_only=cached_only))
    except Exception as error:  # The hub client's errors share no base class.
        cause = str(error).strip().partition("\n")[0]
        hint = f" (such as {examples})" if examples else ""
        raise UserError(
            f"{name} is no folder, and cannot be downloaded from the hub ({cause}). "
            f"Check the name{hint} and the connection."
        ) from None
