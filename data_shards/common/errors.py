"""Errors that users are meant to see."""

import difflib
import errno
from collections.abc import Iterable


class UserError(Exception):
    """Bad input. The message names the file, the place and the fix, and needs no traceback."""


class SharedError(UserError):
    """Raised on all ranks of a training at once, so only the first needs to show it."""


def describe_error(error: UserError | OSError) -> str:
    if isinstance(error, UserError):
        return str(error)
    place = f"{error.filename}: " if error.filename else ""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = "Free some space" if full else "Check the path and its permissions"
    return f"{place}{error.strerror or error}. {fix}, and run the same command again."


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest right spelling, and all the choices."""
    known = list(choices)
    nearest = difflib.get_close_matches(wrong, known, n=1, cutoff=0.4)
    guess = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{guess}The choices are: {', '.join(known)}."
