"""Delivering a session's events to the `pi_event` hooks and then to each subscriber."""

from collections.abc import Awaitable, Callable

from pi.events import Event, MessageUpdate
from pi.hooks.dispatcher import Hooks

Listener = Callable[[Event], Awaitable[object] | None]
"""A function that receives a session's events. If it returns an awaitable, the agent waits for it."""


class EventBus:
    """Delivers each event to all receivers in order, and waits for each."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._listeners: dict[Listener, bool] = {}
        """Whether each listener receives `MessageUpdate`. Copied on write, because delivery may be in progress."""

    def subscribe(self, listener: Listener, *, updates: bool = True) -> Callable[[], None]:
        """Add `listener`, and return a function that removes it."""
        self._listeners = {**self._listeners, listener: updates}

        def unsubscribe() -> None:
            self._listeners = dict(self._listeners)
            self._listeners.pop(listener, None)

        return unsubscribe

    @property
    def has_update_listeners(self) -> bool:
        """Whether any receiver takes `MessageUpdate` events, which otherwise need not be built."""
        return any(self._listeners.values()) or self._hooks.has_implementations("pi_event")

    async def emit(self, event: Event) -> None:
        if self._hooks.has_implementations("pi_event"):
            await self._hooks.observe("pi_event", event=event)
        for listener, receives_updates in self._listeners.items():
            if receives_updates or not isinstance(event, MessageUpdate):
                awaitable = listener(event)
                if awaitable is not None:
                    await awaitable
