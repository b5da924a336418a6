"""Errors that users are meant to see."""

import difflib
import errno
import re
from collections.abc import Iterable

# A URL that has been through pathlib has one slash. Punctuation at its end is the sentence's.
_URL = re.compile(r"(?P<scheme>\b[a-zA-Z][\w+-]*://?)(?P<rest>\S*[^\s.,:;?'\")])")
_FIXES: dict[int | None, str] = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or use another file system",
}


class UserError(Exception):
    """Bad input. The message names the file, the place and the fix, and needs no traceback."""


class SharedError(UserError):
    """Raised on all ranks of a training at once, so only the first needs to show it."""


def describe_error(error: UserError | OSError) -> str:
    if isinstance(error, UserError):
        return str(error)
    place = f"{error.filename}: " if error.filename else ""
    fix = _FIXES.get(error.errno, "Check the path and its permissions")
    return f"{place}{error.strerror or error}. {fix}, and run the same command again."


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise Python's error, and those of torch's allocators for the CPU and for GPUs."""
    said = str(error) if isinstance(error, RuntimeError) else ""
    return isinstance(error, MemoryError) or bool(re.search("out of memory|allocate memory", said))


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest right spelling, and all the choices."""
    known = list(choices)
    nearest = difflib.get_close_matches(wrong, known, n=1, cutoff=0.4)
    guess = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{guess}The choices are: {', '.join(known)}."


def hide_url_secrets(text: str) -> str:
    """Remove the credentials and the query from every URL in a message."""
    return _URL.sub(_public_part, text)


def _public_part(url: re.Match[str]) -> str:
    user, _, address = url["rest"].rpartition("@")
    if "?" in user:  # There is no telling a password with a ? from a query with an @.
        return f"{url['scheme']}..."
    # Without a password, the user may be a token over HTTP, and is a container on Azure.
    is_public = user and ":" not in user and not url["scheme"].lower().startswith("http")
    return f"{url['scheme']}{user + '@' if is_public else ''}{address.partition('?')[0]}"
