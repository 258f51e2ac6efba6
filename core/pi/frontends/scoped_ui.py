"""Statuses and widgets whose lifetime is that of the session that set them."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Literal

from pi.types.ui import UI

type ElementKind = Literal["status", "widget"]

_is_closing_previous_session = ContextVar("is_closing_previous_session", default=False)


class SessionScopedUI(UI, ABC):
    """A `UI` that removes a session's statuses and widgets, here called elements, when the session is replaced.

    The new session starts before the previous one closes. Both set and clear the same keys, and the values of the
    new one take precedence.
    """

    def __init__(self) -> None:
        self.elements: dict[tuple[ElementKind, str], list[str]] = {}
        """The lines of each visible element, by kind and key."""
        self._stale_keys: set[tuple[ElementKind, str]] = set()

    @abstractmethod
    def render_element(self, kind: ElementKind, key: str, lines: list[str] | None) -> None:
        """Display the new `lines` of the element `key`, or remove the element if `lines` is `None`."""

    def status(self, key: str, text: str | None) -> None:
        self._set_element("status", key, [str(text)] if text else None)

    def widget(self, key: str, lines: Sequence[str] | None) -> None:
        self._set_element("widget", key, list(map(str, lines)) if lines else None)

    def _set_element(self, kind: ElementKind, key: str, lines: list[str] | None) -> None:
        if _is_closing_previous_session.get():
            return
        self._stale_keys.discard((kind, key))
        if lines:
            self.elements[kind, key] = lines
        else:
            self.elements.pop((kind, key), None)
        self.render_element(kind, key, lines)

    def mark_elements_stale(self) -> None:
        """Mark every element as stale until it is set again. Call this before the next session opens."""
        self._stale_keys = set(self.elements)

    @contextlib.contextmanager
    def discard_stale_elements(self) -> Iterator[None]:
        """Ignore element updates made by the block, which closes the previous session, then remove stale elements."""
        token = _is_closing_previous_session.set(True)
        try:
            yield
        finally:
            _is_closing_previous_session.reset(token)
            for kind, key in sorted(self._stale_keys):
                self._set_element(kind, key, None)
