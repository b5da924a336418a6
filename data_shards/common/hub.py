"""Download models from the Hugging Face hub."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

from paracap.data_shards.common.errors import UserError


def download(
    name: str,
    patterns: list[str],
    *,
    revision: str | None = None,
    cached_only: bool = False,
    examples: str = "",
) -> Path:
    """Return the folder in the hub's cache that has a model's files which match `patterns`.

    `examples` are right names, for the error. With `cached_only`, the hub is not asked.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    is_watched = sys.stderr.isatty() and any("safetensors" in one for one in patterns)
    try:
        with nullcontext() if is_watched else disable_progress_bars():
            folder = snapshot_download(
                name, revision=revision, allow_patterns=patterns, local_files_only=cached_only
            )
        return Path(folder)
    except GatedRepoError:
        raise UserError(
            f"{name} is gated. Accept its terms on its page on the hub, and then log in with "
            "`hf auth login`, or set HF_TOKEN."
        ) from None
    except Exception as error:  # The hub client's errors share no base class.
        cause = str(error).strip().partition("\n")[0]
        hint = f" (such as {examples})" if examples else ""
        raise UserError(
            f"{name} is no folder, and cannot be downloaded from the hub ({cause}). "
            f"Check the name{hint} and the connection, and run the same command again."
        ) from None
