"""Rejects a file that lacks the literals of a regular expression, which is many times faster than matching it."""

import re
from collections.abc import Callable

_PLACEHOLDER = "\0"
_UNSUPPORTED_SYNTAX = r"\\[xuUN0-9]|\(\?(?![:=!<]|P<)"  # a multi-character escape, an inline flag or a comment
_ESCAPE_OR_CHARACTER_CLASS = r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]"
_OPTIONAL_ATOM = r".(?:[?*]|\{[\d,]*\})"


def _extract_literals(regex: str) -> list[str]:
    """Return, for each top-level alternative of `regex`, the longest ASCII literal in all its matches, or `""`."""
    if re.search(_UNSUPPORTED_SYNTAX, regex):
        return [""]
    simplified_regex = re.sub(_ESCAPE_OR_CHARACTER_CLASS, _PLACEHOLDER, regex)
    while True:
        simplified_regex, group_count = re.subn(r"\([^()]*\)", _PLACEHOLDER, simplified_regex)
        if not group_count:
            break
    alternatives = re.sub(_OPTIONAL_ATOM, _PLACEHOLDER, simplified_regex).split("|")
    return [max(re.findall(r"[\w ]+", alternative, re.ASCII), key=len, default="") for alternative in alternatives]


def create_prefilter(pattern: re.Pattern[str]) -> Callable[[bytes], bool] | None:
    """Return a predicate that is false only for UTF-8 content in which `pattern` has no match.

    Return `None` if an alternative of `pattern` has no required literal.
    """
    ignore_case = bool(pattern.flags & re.IGNORECASE)
    literals = {
        (literal.lower() if ignore_case else literal).encode() for literal in _extract_literals(pattern.pattern)
    }
    if b"" in literals:
        return None

    def has_literal(content: bytes) -> bool:
        if ignore_case:
            content = content.lower()
        return any(literal in content for literal in literals)

    return has_literal
