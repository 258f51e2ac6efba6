"""Replacing the secrets that `pi_secrets` reports in everything that is sent, shown or stored."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pi.utils.secret_shapes import Span, merge_spans, replace_spans
lazy from pi.runtime.secret_index import SecretIndex

MASK = "[pi:" "masked]"  # in two parts, so that this file can itself be edited by the tools  # fmt: skip
"""The marker that replaces a secret."""
_TEXT_FIELDS = {"content", "text", "typed", "command", "output", "summary", "details", "sections", "error_message"}

_CONTEXT_CHARACTERS = 8192
"""How much text before and after a position in a stream is available to a scanner."""
_BATCH_CHARACTERS = 2**17

type SecretScanner = Callable[[str], Iterable[Span]]
"""Takes a text and returns the start and end index of each secret in it."""


class SecretMasker:
    """Holds the known secret values and the scanners of a session and its children."""

    def __init__(self) -> None:
        self.secrets: frozenset[str] = frozenset()
        self._index: SecretIndex | None = None
        self._scanners: dict[SecretScanner, Callable[[Exception], None]] = {}

    def add(self, values: Iterable[str]) -> None:
        """Mask `values` from now on."""
        if new_values := {value for value in values if value.strip() and value not in MASK} - self.secrets:
            self.secrets |= new_values
            self._index = SecretIndex(self.secrets)

    def add_scanner(self, scanner: SecretScanner, on_error: Callable[[Exception], None]) -> None:
        """Mask what `scanner` finds from now on. If it raises, `on_error` is called and the whole text is masked."""
        self._scanners.setdefault(scanner, on_error)

    @property
    def is_active(self) -> bool:
        return bool(self._index or self._scanners)

    @property
    def max_secret_length(self) -> int:
        return self._index.max_length if self._index else 0

    def mask[T](self, value: T) -> T:
        """Return a copy of a text, JSON data or a message, without known values and without what scanners find."""
        masked: T = _mask_recursively(value, self.find_spans) if self.is_active else value
        return masked

    def mask_known[T](self, value: T) -> T:
        """Like `mask`, without the scanners. For text that the user or the model wrote on purpose."""
        masked: T = _mask_recursively(value, self._find_known_spans) if self._index else value
        return masked

    def find_spans(self, text: str) -> list[Span]:
        """Return the sorted, disjoint spans of all secrets in `text`."""
        spans = self._find_known_spans(text)
        for scanner, on_error in list(self._scanners.items()) if text else ():
            try:
                spans = merge_spans([*spans, *scanner(text)])
            except Exception as error:
                on_error(error)
                return [(0, len(text))]
        return spans

    def _find_known_spans(self, text: str) -> list[Span]:
        return merge_spans(self._index.find_spans(text)) if self._index else []


def _mask_recursively(value: Any, find_spans: Callable[[str], list[Span]]) -> Any:
    if isinstance(value, str):
        return replace_spans(value, find_spans(value), MASK)
    if isinstance(value, Struct):
        names = _TEXT_FIELDS.intersection(value.__struct_fields__)
        return replace(value, **{name: _mask_recursively(getattr(value, name), find_spans) for name in names})
    if isinstance(value, dict):
        return {_mask_recursively(key, find_spans): _mask_recursively(item, find_spans) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mask_recursively(item, find_spans) for item in value]
    return value


class MaskingStream:
    """Masks a text that arrives in chunks, including the secrets that span two chunks."""

    def __init__(self, masker: SecretMasker) -> None:
        self._masker = masker
        self._context = ""
        """The unmasked end of the text that was already returned."""
        self._pending = ""

    def write(self, text: str) -> str:
        """Add `text`, and return the masked text that no later chunk can affect. It is often empty."""
        self._pending += text
        lookahead = max(_CONTEXT_CHARACTERS, 2 * self._masker.max_secret_length)
        if len(self._pending) < _BATCH_CHARACTERS + lookahead:
            return ""
        return self._release_text(len(self._pending) - lookahead)

    def flush(self) -> str:
        """Return all remaining text, masked."""
        return self._release_text(len(self._pending))

    def preview(self) -> str:
        """Return the pending text masked, without an end that may be the beginning of a secret."""
        if not self._masker.is_active:
            return self._pending
        return self._mask_pending(_find_incomplete_suffix(self._pending, self._masker.secrets))[0]

    def _release_text(self, length: int) -> str:
        masked, length = self._mask_pending(length)
        self._context = (self._context + self._pending[:length])[-_CONTEXT_CHARACTERS:]
        self._pending = self._pending[length:]
        return masked

    def _mask_pending(self, length: int) -> tuple[str, int]:
        """Mask `length` pending characters, or more if that would split a secret. Also return the actual length."""
        offset = len(self._context)
        spans = []
        for start, end in self._masker.find_spans(self._context + self._pending):
            if end > offset and start < offset + length:
                spans.append((max(0, start - offset), end - offset))
        if spans:
            length = max(length, spans[-1][1])
        return replace_spans(self._pending[:length], spans, MASK), length


def _find_incomplete_suffix(text: str, secrets: Iterable[str]) -> int:
    """Return the index of the unfinished word or the partial secret at the end of `text`, or its length."""
    word_start = max(text.rfind(separator) for separator in " \t\r\n") + 1
    first_letter = re.search(r"\w", text[word_start:])
    index = word_start + first_letter.start() if first_letter else len(text)
    for secret in secrets:
        start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
        while start != -1 and not secret.startswith(text[start:]):
            start = text.find(secret[0], start + 1)
        if start != -1:
            index = min(index, start)
    return index
