"""Removing input that the provider rejects from the model's context, so that later requests can succeed.

Each removal is a `context_edit` entry. The original entry stays in the session file.
"""

from typing import NamedTuple

from pi.agent.model_state import ModelState
from pi.events import EntryAppended
from pi.model.errors import ModelError, is_image_rejection
from pi.model.history import estimate_tokens, to_user_content
from pi.runtime.event_bus import EventBus
from pi.sessions.entries import ContextEdit, Replacement
from pi.sessions.log import SessionLog
from pi.sessions.transcript import Transcript
from pi.types.messages import (
    AssistantMessage,
    CompactionSummary,
    CustomMessage,
    Image,
    Message,
    SystemMessage,
    ToolResultMessage,
    UserMessage,
)
from pi.types.ui import UI
from pi.utils.text import truncate_text

EXCERPT_CHARACTERS = 500
TOO_LARGE = "it does not fit the context window"
IMAGE_REJECTED = "the provider rejected an image"


class PendingInput(NamedTuple):
    """A message in the context that no successful reply follows."""

    entry_id: str
    message: Message
    is_latest_prompt: bool
    """Whether it is the newest pending `UserMessage`, whose run fails if it is evicted."""


class Eviction(NamedTuple):
    """The messages to remove from the context, and the reason that the user and the model are given."""

    inputs: list[PendingInput]
    reason: str


class InputEvictor:
    """Finds and removes the pending inputs that make every request fail."""

    def __init__(
        self, log: SessionLog, transcript: Transcript, model_state: ModelState, events: EventBus, ui: UI
    ) -> None:
        self._log = log
        self._transcript = transcript
        self._model_state = model_state
        self._events = events
        self._ui = ui

    def find_oversized_inputs(self) -> Eviction:
        """Select the pending inputs that exceed the context window on their own, which no compaction can fix."""
        window = self._model_state.require_model().context_window
        inputs = [pending for pending in self._list_pending_inputs() if estimate_tokens(pending.message) > window]
        return Eviction(inputs, TOO_LARGE)

    def find_rejected_inputs(self, failure: ModelError) -> Eviction:
        """Select the pending inputs that caused `failure`, after retries and compaction have not resolved it."""
        inputs = self._list_pending_inputs()
        if is_image_rejection(failure):
            return Eviction([pending for pending in inputs if _list_images(pending.message)], IMAGE_REJECTED)
        if failure.kind != "overflow":
            return self.find_oversized_inputs()
        # The real window may be smaller than the configured one. The rejected context is an upper bound for it.
        context_size = sum(map(_estimate_size, self._transcript.messages))
        allowed_size = min(self._model_state.require_model().context_window, context_size) // 4
        inputs.sort(key=lambda pending: _estimate_size(pending.message))
        pending_size = sum(_estimate_size(pending.message) for pending in inputs)
        selected = []
        while pending_size > allowed_size:
            selected.append(inputs.pop())
            pending_size -= _estimate_size(selected[-1].message)
        return Eviction(selected, TOO_LARGE)

    async def evict(self, eviction: Eviction) -> None:
        """Hide prompts, truncate notices and tool results to an excerpt, and warn the user about each."""
        if not eviction.inputs:
            return
        edits = []
        for entry_id, message, _ in eviction.inputs:
            replacement = None
            if isinstance(message, CustomMessage | ToolResultMessage):
                excerpt = truncate_text(message.text, EXCERPT_CHARACTERS)
                replacement = Replacement(f"{excerpt}\n\n[The rest of this message was removed: {eviction.reason}.]")
            edits.append(self._log.append(ContextEdit(entry_id, replacement)))
            warning = f"{_describe_message(message)} was removed from the model's context: {eviction.reason}."
            self._ui.notify(warning, "warning")
        self._transcript.rebuild()
        for edit in edits:
            await self._events.emit(EntryAppended(edit))

    def _list_pending_inputs(self) -> list[PendingInput]:
        transcript = self._transcript
        inputs = []
        has_prompt = False
        for entry_id, message in zip(reversed(transcript.entry_ids), reversed(transcript.messages), strict=True):
            if isinstance(message, AssistantMessage):
                if not message.failed:
                    break
            elif not isinstance(message, SystemMessage | CompactionSummary):
                is_prompt = isinstance(message, UserMessage)
                inputs.append(PendingInput(entry_id, message, is_prompt and not has_prompt))
                has_prompt |= is_prompt
        return inputs


def _list_images(message: Message) -> list[Image]:
    blocks = message.content if isinstance(message, ToolResultMessage) else to_user_content(message)
    return [block for block in blocks if isinstance(block, Image)]


def _estimate_size(message: Message) -> int:
    """Return the estimated tokens, with image data counted like text because providers also limit request bytes."""
    return estimate_tokens(message) + sum(len(image.data) for image in _list_images(message)) // 4


def _describe_message(message: Message) -> str:
    if isinstance(message, ToolResultMessage):
        return f"Most of a {message.tool_name} result"
    if isinstance(message, CustomMessage):
        return f"Most of a {message.custom_type} notice"
    kind = "prompt" if isinstance(message, UserMessage) else "message"
    return f"A {kind} of about {estimate_tokens(message):,} tokens"
