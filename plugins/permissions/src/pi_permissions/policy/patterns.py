"""Rule patterns: `*` matches any text, `?` matches one character, and a final ` *` also matches no arguments."""

import fnmatch
import os
import re
from collections.abc import Iterable
from functools import cached_property

_HOME_PREFIXES = ("~", "$HOME", "${HOME}")


class Pattern:
    """A wildcard pattern that must match an entire value."""

    def __init__(self, text: str) -> None:
        self.text = text
        prefix, slash, suffix = text.partition("/")
        self.expanded_text = os.path.expanduser("~") + slash + suffix if prefix in _HOME_PREFIXES else text
        self.is_catch_all = bool(text) and not text.strip("*")
        # Most values do not contain this substring, so most patterns are never compiled.
        self._longest_literal = max(self.expanded_text.removesuffix(" *").replace("?", "*").split("*"), key=len)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        variants = {self.expanded_text, self.expanded_text.removesuffix(" *")}
        return re.compile("|".join(fnmatch.translate(variant.replace("[", "[[]")) for variant in variants))

    def is_match(self, value: str) -> bool:
        return self._longest_literal in value and self._regex.match(value) is not None

    def has_explicit_word(self, word: str) -> bool:
        """Return whether a whitespace-separated part of the pattern, other than a bare `*`, matches `word`."""
        parts = (Pattern(part) for part in self.text.split())
        return any(not part.is_catch_all and any(map(part.is_match, word.split())) for part in parts)


class RegexPattern(Pattern):
    """A regular expression, which may match anywhere in a value."""

    def __init__(self, text: str, flags: int) -> None:
        super().__init__(text)
        self.is_catch_all = False
        self._regex = re.compile(text, flags)

    def is_match(self, value: str) -> bool:
        return self._regex.search(value) is not None


class PatternSet:
    """A container that contains each value that one of its wildcard patterns matches."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._patterns = [Pattern(text) for text in texts]

    def __contains__(self, value: str) -> bool:
        return any(pattern._longest_literal in value and pattern.is_match(value) for pattern in self._patterns)  # noqa: SLF001
