"""Paracap's public Python names.

The packages `trainer` and `data_shards` below this one are internal. In a checkout they are links
to the folders at the top, so a module of the user's own with either name hides nothing.
"""

from typing import TYPE_CHECKING, Any

from paracap.data_shards.common.errors import UserError
from paracap.functions import evaluate, shards, train

if TYPE_CHECKING:
    from paracap.trainer.inference.captioner import Candidate, Captioner

__all__ = ["Candidate", "Captioner", "UserError", "evaluate", "shards", "train"]


def __getattr__(name: str) -> Any:
    """Import the captioner at its first use, since it loads torch and `--help` must not."""
    if name not in __all__:
        raise AttributeError(f"module 'paracap' has no attribute '{name}'")
    from paracap.trainer.inference import captioner

    return getattr(captioner, name)
