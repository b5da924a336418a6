"""Keeping secrets out of what a run stores and sends."""

import os
import re
from typing import Any

from paracap.data_shards.common.errors import hide_url_secrets

HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(^|[_.-])(token|secret|passw(or)?d|credentials?|(api)?key)($|[_.-])", re.I
)
_SHORTEST_SECRET = 8  # A shorter value may be part of any word.


def hide_secrets(text: str) -> str:
    """Remove the secrets of URLs, and the values of variables such as HF_TOKEN."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, HIDDEN)
    return hide_url_secrets(text)


def without_secrets(document: Any) -> Any:
    """Do the same for all text in a JSON document, and hide the values of keys such as api_key."""
    if isinstance(document, dict):
        return {
            key: HIDDEN if _SECRET_NAME.search(key) else without_secrets(value)
            for key, value in document.items()
        }
    if isinstance(document, list):
        return list(map(without_secrets, document))
    return hide_secrets(document) if isinstance(document, str) else document
