"""Finding secrets by their shape: service tokens, private keys, URL passwords and labeled credentials."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from pi.utils.literal_search import LiteralSearch, to_ascii

type Span = tuple[int, int]
"""The start and end index of a part of a text."""

_TOKEN_SUFFIXES = {
    ("sk_live_", "sk_test_", "rk_live_", "rk_test_"): r"\w{16,}",
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"): r"\w{20,}",
    ("glpat-", "tvly-", "ya29."): r"[\w-]{20,}",
    ("AIza",): r"[\w-]{30,}",
    ("AKIA", "ASIA"): r"[A-Z0-9]{16}",
    ("xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-"): r"[\w-]{10,}",
    ("whsec_", "GOCSPX-", "dckr_pat_"): r"[\w+/-]{24,}",
    ("SG.",): r"[\w-]{20,}+\.[\w-]{40,}",
    ("npm_", "hf_", "gsk_"): r"[A-Za-z0-9]{30,}",
    ("xai-",): r"\w{30,}",
    ("pypi-",): r"[\w-]{50,}",
    ("eyJ",): r"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*",
}
"""For each group of token prefixes, the pattern of the rest of the token."""
_TOKEN_PATTERNS = {prefix: suffix for prefixes, suffix in _TOKEN_SUFFIXES.items() for prefix in prefixes}
_TOKEN_BOUNDARY = (
    rb"(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=\[[mK])|(?<=[\n:]-)|(?<=\A-)"
)
"""A token starts a word, or follows an escape, a color code or the minus sign of a diff."""

_KEY_MARKER = "PRIVATE KEY"
_LABELED_VALUES = {
    ("uthorization", "UTHORIZATION"): (
        r"""(?i)\\?["']?: ?\\?["']?(?:bearer|basic|token) ((?=[a-z]*[\d+/=])[\w.~+/-]{16,}+=*)(?![(\[])"""
    ),
    ("ecret_access_key", "ECRET_ACCESS_KEY", "ecretAccessKey"): r"""["']? ?[=:] ?["']?([A-Za-z0-9+/]{40})(?![\w+/])""",
    ("AccountKey=",): r"([A-Za-z0-9+/]{40,}=*)",
    ("?password=", "&password="): r"""([^\s&;"'<>`]{1,1024})""",
    ("hooks.slack.com/services/",): r"\w+/\w+/([A-Za-z0-9]{20,})",
}
"""For each group of labels, the pattern of the text after it. Its first group is the secret."""
_LABELED_PATTERNS = {label: pattern for labels, pattern in _LABELED_VALUES.items() for label in labels}
_ANCHORS = (*_TOKEN_PATTERNS, _KEY_MARKER, *_LABELED_PATTERNS)

# The prefixes of these two are too common in ordinary text (`task-`) to be anchors. `re` scans for them directly.
_SK_TOKEN = rb"sk-(?<![aeiou]sk-)(?=[\w-]{20})(?=[\w-]{0,200}?[A-Za-z0-9]{14})(?=[\w-]{0,200}\d)[\w-]++"
_URL_PASSWORD = (
    rb"""://(?:([0-9a-f]{32,64})@|[^\s/:@"'<>]{0,256}+:(?!\d{1,5}[?#,]|\(\.)([^\s/"'<>`]{1,1024})@(?!sha256:))"""
)
"""A hexadecimal token in place of the user, or a password. A port, a regex group or an image tag is neither."""
_KEY_LINE_START = rb"(?:(?<![\\A-Za-z0-9/])|(?<=\\n))[A-Za-z0-9/]"
"""Excludes a leading `+`, which may be that of a diff, and the `n` of an escaped line break."""
_KEY_LINE = _KEY_LINE_START + rb"[A-Za-z0-9+/]{39,}+=*"
_LAST_KEY_LINE = _KEY_LINE_START + rb"""[A-Za-z0-9+/]*+=*(?=[\r\n"'\\]| -----)"""
_MAX_KEY_BYTES = 8192
_MAX_KEY_GAP = 300
"""The longest distance between two lines of a key: PEM headers, indentation, or the file name that grep prints."""

_compile = cache(re.compile)


@cache
def _get_anchor_search() -> LiteralSearch:
    return LiteralSearch([anchor.encode() for anchor in _ANCHORS], overlapping=False)


def find_secret_spans(text: str) -> list[Span]:
    """Return the sorted, disjoint spans of `text` that are shaped like a secret. A private key has one per line."""
    data = to_ascii(text)
    boundary = _compile(_TOKEN_BOUNDARY)
    spans = [match.span() for match in _compile(_SK_TOKEN).finditer(data) if boundary.match(data, match.start())]
    if b"@" in data:
        spans += [match.span(match.lastindex or 0) for match in _compile(_URL_PASSWORD).finditer(data)]
    token_end = 0
    for anchor_index, start, end in _get_anchor_search().find_all(data):
        anchor = _ANCHORS[anchor_index]
        if anchor == _KEY_MARKER:
            spans += _find_key_lines(data, start, end)
        elif anchor in _LABELED_PATTERNS:
            if match := _compile(_LABELED_PATTERNS[anchor].encode()).match(data, end):
                spans.append(match.span(1))
        elif start >= token_end and boundary.match(data, start):
            match = _compile(_TOKEN_PATTERNS[anchor].encode()).match(data, end)
            if match:
                token_end = match.end()
                spans.append((start, token_end))
    return merge_spans(spans)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return `spans` in order, with those that overlap joined."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def replace_spans(text: str, spans: Iterable[Span], replacement: str) -> str:
    """Return `text` with `replacement` in place of each of the sorted, disjoint `spans`."""
    parts = []
    position = 0
    for start, end in spans:
        parts.append(text[position:start])
        position = end
    parts.append(text[position:])
    return replacement.join(parts)


def _find_key_lines(data: bytes, marker_start: int, marker_end: int) -> Iterator[Span]:
    """Yield the Base64 lines after a BEGIN marker or before an END marker, so that part of a key is found too."""
    label_start = data.rfind(b"-----", max(0, marker_start - 50), marker_start)
    if label_start == -1:
        return
    if data.startswith(b"-----BEGIN", label_start):
        limit = data.find(b"-----END", marker_end, marker_end + _MAX_KEY_BYTES)
        position = marker_end
        limit = marker_end + _MAX_KEY_BYTES if limit == -1 else limit
        while match := _compile(_KEY_LINE).search(data, position, min(limit, position + _MAX_KEY_GAP + 40)):
            match = _compile(_KEY_LINE).match(data, match.start()) or match  # the limit may have cut it
            yield match.span()
            position = match.end()
    elif data.startswith(b"-----END", label_start):
        yield from _find_lines_before_end_marker(data, label_start)


def _find_lines_before_end_marker(data: bytes, marker_start: int) -> Iterator[Span]:
    lower_limit = max(0, marker_start - _MAX_KEY_BYTES)
    lower_limit = max(lower_limit, data.rfind(b"-----", lower_limit, marker_start))
    position = marker_start
    for match in reversed(list(_compile(_KEY_LINE).finditer(data, lower_limit, marker_start))):
        if position - match.end() > _MAX_KEY_GAP:
            return
        if position == marker_start and (last := _compile(_LAST_KEY_LINE).search(data, match.end(), position + 5)):
            yield last.span()
        yield match.span()
        position = match.start()
