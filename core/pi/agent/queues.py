"""The messages that wait for the agent, and the order in which they are delivered."""

from collections import deque
from typing import Literal, NamedTuple

from pi.agent.run_settings import RunSettings
from pi.config.schema import QueueMode
from pi.events import QueueUpdate
from pi.runtime.event_bus import EventBus
from pi.types.messages import CustomMessage, Message, UserMessage


class _Notice(NamedTuple):
    message: CustomMessage
    starts_run: bool


class MessageQueues:
    """The steering, follow-up and notice queues of a session. A change of the first two emits `QueueUpdate`."""

    def __init__(self, settings: RunSettings, events: EventBus) -> None:
        self._settings = settings
        self._events = events
        self._steering: deque[UserMessage] = deque()
        self._follow_ups: deque[UserMessage] = deque()
        self._notices: list[_Notice] = []

    @property
    def state(self) -> QueueUpdate:
        steering = [message.text for message in self._steering]
        follow_ups = [message.text for message in self._follow_ups]
        return QueueUpdate(steering, follow_ups)

    @property
    def notices(self) -> list[Message]:
        return [notice.message for notice in self._notices]

    @property
    def has_pending_input(self) -> bool:
        """Whether a queued message requires another request."""
        return bool(self._steering or self._follow_ups or any(notice.starts_run for notice in self._notices))

    async def add_prompt(self, message: UserMessage, queue: Literal["steer", "follow_up"]) -> None:
        if queue == "steer":
            self._steering.append(message)
        else:
            self._follow_ups.append(message)
        await self._events.emit(self.state)

    def add_notice(self, message: CustomMessage, *, starts_run: bool) -> None:
        self._notices.append(_Notice(message, starts_run))

    def take_notices(self) -> list[Message]:
        notices = self.notices
        self._notices = []
        return notices

    async def dequeue_turn_input(self) -> list[Message]:
        """Dequeue the input for a run that continues anyway: steering, then notices."""
        return await self._take_with_notices(_dequeue(self._steering, self._settings.steering_mode))

    async def dequeue_continuation_input(self) -> list[Message]:
        """Dequeue the input that continues a run that would stop: steering, else follow-ups, then notices."""
        if not self.has_pending_input:
            return []
        if self._steering:
            return await self.dequeue_turn_input()
        return await self._take_with_notices(_dequeue(self._follow_ups, self._settings.follow_up_mode))

    async def clear_prompts(self) -> QueueUpdate:
        """Remove and return all steering and follow-up messages."""
        removed = self.state
        self._steering.clear()
        self._follow_ups.clear()
        if removed.steering or removed.follow_up:
            await self._events.emit(self.state)
        return removed

    async def _take_with_notices(self, prompts: list[Message]) -> list[Message]:
        messages = [*prompts, *self.take_notices()]
        if prompts:
            await self._events.emit(self.state)
        return messages


def _dequeue(queue: deque[UserMessage], mode: QueueMode) -> list[Message]:
    count = len(queue) if mode == "all" else min(1, len(queue))
    return [queue.popleft() for _ in range(count)]
