"""Removing secrets, by shape and by name, from text that is logged or indexed. `SecretMasker` handles known values."""

import re
from collections.abc import Iterator
from functools import cache

from pi.utils.secret_shapes import find_secret_spans, replace_spans

REDACTED = "[redacted]"

_CREDENTIAL_NAME = (
    r"(?:api[_-]?key|(?:access|secret|private|signing|encryption|auth|license|master|[a-z0-9]_)[_-]?key|token|secret"
    r"|passw(?:or)?d|passphrase|[_-]pass|[_-]pwd|credentials?)"
)
_ASSIGNED_VALUE = r"""(?:"(?P<double>[^"\n]{1,4096})"|'(?P<single>[^'\n]{1,4096})'|(?P<bare>[^\s"'&;,]+))"""
_NAMED_PATTERNS = (
    r"""(?i)(?:authorization|cookie)["']?: ?["']?(?:(?:bearer|basic|token) )?(?P<header>[^\s"'][^\n"']*)""",
    rf"""(?i){_CREDENTIAL_NAME}["']?[ \t]?[=:][ \t]?{_ASSIGNED_VALUE}""",
    rf"(?i)(?<![\w-])--[\w-]{{0,40}}?(?:{_CREDENTIAL_NAME}|key) (?!-){_ASSIGNED_VALUE}",
    r"(?<![\w-])(?:-u|--user)[ =][^\s:]{1,256}:(?P<password>\S+)",
)
_KEYWORDS = ("key", "token", "secret", "pass", "pwd", "credential", "authorization", "cookie", "-u")
"""Every match of `_NAMED_PATTERNS` contains one of these, so a text without them needs no pattern search."""


@cache
def _compile_named_patterns() -> list[re.Pattern[str]]:
    # With `re.ASCII`, a key is also found directly after a word of a script that has no spaces.
    return [re.compile(pattern, re.ASCII) for pattern in _NAMED_PATTERNS]


def _select_named_patterns(text: str, named: bool) -> list[re.Pattern[str]]:
    lowered = text.lower() if named else ""
    return _compile_named_patterns() if any(keyword in lowered for keyword in _KEYWORDS) else []


def is_credential_name(name: str) -> bool:
    """Return whether the variable or key `name` suggests a credential, as `GITHUB_TOKEN` does."""
    return re.search(rf"(?i)(?:{_CREDENTIAL_NAME}|^key|^pass)(?:[_-](?:id|base|value|\d+))?$", name) is not None


def find_secrets(text: str, *, named: bool = False) -> Iterator[str]:
    """Yield the tokens, private key lines, URL passwords and HTTP credentials in `text`.

    With `named`, also yield each value that is assigned to a credential's name, flag or header. It may be harmless.
    """
    for start, end in find_secret_spans(text):
        yield text[start:end]
    for pattern in _select_named_patterns(text, named):
        for match in pattern.finditer(text):
            yield match[match.lastindex or 0]


def redact_secrets(text: str, *, named: bool = True) -> str:
    """Return `text` with `[redacted]` in place of each result of `find_secrets(text, named=named)`."""

    def redact_match(match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        return f"{text[match.start() : start]}{REDACTED}{text[end : match.end()]}"

    text = replace_spans(text, find_secret_spans(text), REDACTED)
    for pattern in _select_named_patterns(text, named):
        text = pattern.sub(redact_match, text)
    return text


def strip_url_credentials(text: str) -> str:
    """Return `text` with the user, password and signed query removed from each HTTP URL. A user is often a token."""
    text = re.sub(
        r"(?i)(https?://[^\s?#]{1,2000})\?(?=[^\s#]{0,4000}?(?:token|key|secret|sig|signature)=)[^\s#]*", r"\1", text
    )
    return re.sub(r"(?i)(https?://)[^\s/]+@|(://[^\s/:@]+):[^\s/]+(@)", r"\1\2\3", text)
