"""The events of a session, which `pi_event` and front ends receive. Their JSON is that of the TypeScript Pi's events.

A run is `AgentStart`, its turns, then `AgentEnd`. A turn is `TurnStart`, the input messages, the assistant's message,
its tool executions, their result messages, then `TurnEnd`. A retry or queued input may start another run.
`AgentSettled` follows the last run.
"""

from collections.abc import Mapping
from typing import Any, Literal

from pi.model.response_builder import ReplyEvent
from pi.sessions.entries import Entry
from pi.types.messages import AssistantMessage, Content, Message, Record, ToolResultMessage, Usage, serialize_default

__all__ = [
    "AgentEnd",
    "AgentSettled",
    "AgentStart",
    "AutoRetryEnd",
    "AutoRetryStart",
    "CompactionEnd",
    "CompactionReason",
    "CompactionResult",
    "CompactionStart",
    "EntryAppended",
    "Event",
    "MessageEnd",
    "MessageStart",
    "MessageUpdate",
    "QueueUpdate",
    "SessionFork",
    "SessionInfoChanged",
    "SessionTree",
    "ThinkingLevelChanged",
    "ToolExecutionEnd",
    "ToolExecutionStart",
    "ToolExecutionUpdate",
    "ToolOutput",
    "TurnEnd",
    "TurnStart",
]

CompactionReason = Literal["manual", "threshold", "overflow"]
"""What triggered a compaction: an explicit request, the token threshold, or a context overflow error."""


class Event(Record, frozen=True):
    """The base class of events."""

    @property
    def type(self) -> str:
        """The tag that identifies the event class in JSON, such as `agent_start`."""
        return str(self.__struct_config__.tag)


class AgentStart(Event, frozen=True, tag="agent_start"):
    """A run has started."""


class AgentEnd(Event, frozen=True, tag="agent_end"):
    """A run has ended. Another may follow before `AgentSettled`."""

    messages: list[Message]
    """The messages that the run added."""
    will_retry: bool
    """Whether the run failed and is retried."""


class AgentSettled(Event, frozen=True, tag="agent_settled"):
    """The last run has ended, and the session is idle."""

    aborted: bool
    """Whether the run was aborted."""


class TurnStart(Event, frozen=True, tag="turn_start"):
    """A turn has started. A turn is one model request and the tool calls in its reply."""


class TurnEnd(Event, frozen=True, tag="turn_end"):
    """A turn has ended."""

    message: AssistantMessage
    """The model's reply."""
    tool_results: list[ToolResultMessage]
    """The results of the tool calls in `message`."""


class MessageStart(Event, frozen=True, tag="message_start"):
    """A message has started. Only an assistant message is followed by `MessageUpdate` events."""

    message: Message
    """The message. An assistant message is still incomplete."""


class MessageUpdate(Event, frozen=True, tag="message_update"):
    """A part of the streaming assistant message has arrived."""

    usage: Usage
    """The usage that the provider has reported so far."""
    assistant_message_event: ReplyEvent
    """The change to the message."""


class MessageEnd(Event, frozen=True, tag="message_end"):
    """A message is complete and has been appended to the session log."""

    message: Message
    """The complete message."""
    entry_id: str
    """The id of its entry in the log."""


class ToolOutput(Record, frozen=True):
    """The partial or final output of a tool call."""

    content: list[Content]
    """The text and images."""
    details: Any = None
    """JSON data for renderers and plugins, which the model does not receive."""


class ToolExecutionStart(Event, frozen=True, tag="tool_execution_start"):
    """A tool call has entered the execution pipeline. A gate may still deny it."""

    tool_call_id: str
    """The id of the call."""
    tool_name: str
    """The name of the tool."""
    args: Mapping[str, Any]
    """The arguments of the call."""


class ToolExecutionUpdate(Event, frozen=True, tag="tool_execution_update"):
    """A running tool has reported progress."""

    tool_call_id: str
    """The id of the call."""
    tool_name: str
    """The name of the tool."""
    args: Mapping[str, Any]
    """The arguments of the call."""
    partial_result: ToolOutput
    """The current output, which replaces that of the previous update."""


class ToolExecutionEnd(Event, frozen=True, tag="tool_execution_end"):
    """A tool call has completed, failed or been denied."""

    tool_call_id: str
    """The id of the call."""
    tool_name: str
    """The name of the tool."""
    result: ToolOutput
    """The final output."""
    is_error: bool
    """Whether the call failed or was denied."""
    duration_ms: float | None = None
    """The duration of the call, in milliseconds."""


class QueueUpdate(Event, frozen=True, tag="queue_update"):
    """The queued input has changed."""

    steering: list[str]
    """The texts of the queued steering messages."""
    follow_up: list[str]
    """The texts of the queued follow-up messages."""


class EntryAppended(Event, frozen=True, tag="entry_appended"):
    """An entry that no other event reports has been appended to the session log."""

    entry: Entry
    """The new entry."""


class SessionTree(Event, frozen=True, tag="session_tree"):
    """The leaf has moved to another entry, so `ctx.recall()` may return different data."""

    new_leaf_id: str | None
    """The id of the new leaf, or `None` if the branch is now empty."""
    old_leaf_id: str | None
    """The id of the previous leaf, or `None` if the branch was empty."""


class SessionFork(Event, frozen=True, tag="session_fork"):
    """A fork of this session has been created and is about to open."""

    entry_id: str | None
    """The id of the entry at which the session was forked."""


class SessionInfoChanged(Event, frozen=True, tag="session_info_changed"):
    """The session has been renamed."""

    name: str | None
    """The new name, or `None` if it was removed."""


class ThinkingLevelChanged(Event, frozen=True, tag="thinking_level_changed"):
    """The session's thinking level has changed."""

    level: str
    """The new level."""


class CompactionResult(Record, frozen=True):
    """The outcome of a successful compaction."""

    summary: str
    """The text that replaces the compacted messages."""
    first_kept_entry_id: str | None
    """The id of the oldest entry that stays in the context."""
    tokens_before: int
    """The size of the context before the compaction, in tokens."""
    estimated_tokens_after: int
    """The estimated size of the context after the compaction, in tokens."""
    details: Any = serialize_default(None)
    """JSON data from the plugin that wrote the summary."""
    usage: Usage | None = None
    """The usage of the requests that produced the summary."""


class CompactionStart(Event, frozen=True, tag="compaction_start"):
    """A compaction has started."""

    reason: CompactionReason
    """The trigger of the compaction."""


class CompactionEnd(Event, frozen=True, tag="compaction_end"):
    """A compaction has succeeded, failed or been aborted."""

    reason: CompactionReason
    """The trigger of the compaction."""
    aborted: bool
    """Whether it was aborted."""
    will_retry: bool
    """Whether the request that overflowed the context is now retried."""
    result: CompactionResult | None = None
    """The outcome, if it succeeded."""
    error_message: str | None = None
    """The cause, if it failed."""


class AutoRetryStart(Event, frozen=True, tag="auto_retry_start"):
    """A model request has failed with a transient error, and is retried after a delay."""

    attempt: int
    """The number of this retry, starting at 1."""
    max_attempts: int
    """The maximum number of retries."""
    delay_ms: int
    """The delay before this retry, in milliseconds."""
    error_message: str
    """The error of the failed request."""


class AutoRetryEnd(Event, frozen=True, tag="auto_retry_end"):
    """A series of retries has ended."""

    success: bool
    """Whether the last retry succeeded."""
    attempt: int
    """The number of the last retry."""
    final_error: str | None = None
    """The last error, if no retry succeeded."""
