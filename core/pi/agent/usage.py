"""Accounting for model usage outside a session's own conversation."""

from collections.abc import Callable

from pi.sessions.entries import UsageEntry
from pi.sessions.log import SessionLog
from pi.types.messages import AssistantMessage


class UsageTracker:
    """Records the usage of one-shot calls and child sessions, in its session and in every ancestor."""

    def __init__(self, log: SessionLog, parent: UsageTracker | None) -> None:
        self._log = log
        self._parent = parent
        self._listeners: list[Callable[[], None]] = []

    def subscribe(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def record_usage(self, kind: str, reply: AssistantMessage) -> None:
        """Append a usage entry of `kind` for `reply`, which is not part of this conversation."""
        if reply.usage.total_tokens:
            self._log.append(UsageEntry(kind, reply.provider, reply.model, reply.usage))
            for listener in self._listeners:
                listener()
            self.forward_to_parent(reply)

    def forward_to_parent(self, reply: AssistantMessage) -> None:
        """Record the usage of `reply` in the ancestors of this session."""
        if self._parent:
            self._parent.record_usage("child", reply)
