"""Finding known secret values in a text, also in their Base64, URL and JSON encodings."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
lazy import base64
lazy from urllib.parse import quote, quote_plus

from pi.utils.literal_search import LiteralSearch, to_ascii
from pi.utils.secret_shapes import Span
from pi.utils.text import replace_surrogates

_ANCHOR_LENGTH = 12
_MIN_BASE64_BYTES = 8
"""The Base64 form of a shorter value would match unrelated data."""


class _Variant(NamedTuple):
    text: str
    may_wrap: bool
    """Whether line breaks may interrupt it, as in the output of `base64`."""


class SecretIndex:
    """An immutable index of values. A search takes one pass over the text, whatever their number."""

    def __init__(self, values: Iterable[str]) -> None:
        variants = {variant for value in values for variant in _generate_variants(value)}
        self.max_length = max((len(variant.text) for variant in variants), default=0)
        self._entries: list[tuple[_Variant, int]] = []
        anchors = []
        for variant in variants:
            # A wrapped variant has two anchors, because a line break may fall inside either.
            length = min(_ANCHOR_LENGTH, len(variant.text) // 2 if variant.may_wrap else len(variant.text))
            for offset in (0, length) if variant.may_wrap else (0,):
                anchors.append(to_ascii(variant.text[offset : offset + length]))
                self._entries.append((variant, offset))
        self._search = LiteralSearch(anchors, overlapping=True)

    def find_spans(self, text: str) -> Iterator[Span]:
        """Yield the span of each occurrence, in no particular order. Spans may overlap."""
        for entry_index, anchor_start, _ in self._search.find_all(to_ascii(text)):
            variant, offset = self._entries[entry_index]
            start = anchor_start - offset
            if start >= 0 and text.startswith(variant.text, start):
                yield start, start + len(variant.text)
            elif variant.may_wrap:
                window_start = max(0, start - 3)
                window = text[window_start : anchor_start + 2 * len(variant.text)]
                if variant.text in re.sub(r"\r?\n", "", window):
                    pattern = r"(?:\r?\n)?".join(map(re.escape, variant.text))
                    for match in re.finditer(pattern, window):
                        yield window_start + match.start(), window_start + match.end()


def _generate_variants(value: str) -> Iterator[_Variant]:
    data = replace_surrogates(value).encode()
    forms = {value}
    if not re.fullmatch(r"[\w.-]+", value, re.ASCII):
        json_forms = {json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)}
        forms |= json_forms | {form.replace("/", r"\/") for form in json_forms}
        # Python's two conventions, and that of JavaScript's `encodeURIComponent`.
        url_forms = {quote(data), quote(data, safe=""), quote_plus(data), quote(data, safe="!'()*")}
        forms |= url_forms | {re.sub("%..", lambda escape: escape[0].lower(), form) for form in url_forms}
    for form in forms:
        yield _Variant(form, may_wrap=False)
    if len(data) >= _MIN_BASE64_BYTES:
        for alignment in range(3):
            # Keep only the characters that do not depend on the bytes before and after the value.
            first, last = -(-alignment * 8 // 6), (alignment + len(data)) * 8 // 6
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                yield _Variant(encode(bytes(alignment) + data)[first:last].decode(), may_wrap=True)
