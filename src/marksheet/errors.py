"""Errors that people read: each names its cause and its cure, and carries an exit code."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    REGRESSED = 1
    USAGE = 2
    FAILED = 3
    INCONCLUSIVE = 4


class MarksheetError(Exception):
    """Shown as it is, without a traceback."""

    exit_code = ExitCode.FAILED


class UsageError(MarksheetError):
    """A flag, a setting or a file of the user's is wrong."""

    exit_code = ExitCode.USAGE


class DataError(MarksheetError):
    """A dataset cannot be had or read."""


class ModelError(MarksheetError):
    """A model cannot be found, loaded or scored."""


class StoreError(MarksheetError):
    """The archive or the database cannot be read or written."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The cure for an unknown name: the nearest known one, or else all of them."""
    names = list(known)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "There is none yet."
