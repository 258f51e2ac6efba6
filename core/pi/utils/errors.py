"""Errors that are shown as a message without a traceback, and formatting for such messages."""

from collections.abc import Iterable
lazy import difflib


class PiError(Exception):
    """An expected failure. Its message names the cause and, where there is one, the fix."""


def describe_error(error: BaseException) -> str:
    """Return a one-line description of `error` for the user or the model."""
    if isinstance(error, PiError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return ` Did you mean X?` for the one of `candidates` that is closest to `name`, or an empty string."""
    candidates_by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower(), candidates_by_lowercase, n=1, cutoff=0.7)
    return f" Did you mean {candidates_by_lowercase[matches[0]]}?" if matches else ""
