"""A queue of events with backpressure, which backs `Session.stream`."""

import asyncio
from collections.abc import Awaitable

from pi.events import Event, MessageUpdate, ToolExecutionUpdate

MAX_UNREAD_EVENTS = 64


class EventStream:
    """Blocks the producer of streamed updates while the reader is behind.

    Other events never block, because the reader itself may cause them.
    """

    def __init__(self) -> None:
        self.reader = asyncio.current_task()
        """The task that called `get` last."""
        self._queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self._has_capacity = asyncio.Event()
        self._applies_backpressure = True

    def put(self, event: Event | None) -> Awaitable[object] | None:
        """Add `event`, or `None` to end the stream. Return an awaitable if the producer must wait."""
        self._queue.put_nowait(event)
        if not self._applies_backpressure or self._queue.qsize() <= MAX_UNREAD_EVENTS:
            return None
        if not isinstance(event, MessageUpdate | ToolExecutionUpdate) or asyncio.current_task() is self.reader:
            return None
        self._has_capacity.clear()
        return self._has_capacity.wait()

    async def get(self) -> Event | None:
        """Return the next event, or `None` at the end of the stream."""
        self.reader = asyncio.current_task()
        self._applies_backpressure = True
        if self._queue.qsize() <= MAX_UNREAD_EVENTS:
            self._has_capacity.set()
        return await self._queue.get()

    def suspend_backpressure(self) -> None:
        """Disable backpressure until the next `get()` call."""
        self._applies_backpressure = False
        self._has_capacity.set()
