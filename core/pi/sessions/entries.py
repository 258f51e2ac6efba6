"""The header and the entries of a session file, each stored as one line of JSON."""

import os
import time
from datetime import UTC, datetime
from typing import Any, get_args

from msgspec import field

from pi.types.messages import Content, Message, Record, SystemMessage, Usage, serialize_default
from pi.utils.jsonio import JsonDecoder, decode_object, encode_json

FORMAT_VERSION = 3


def format_current_time() -> str:
    """Return the current UTC time in ISO 8601 format, with milliseconds."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def generate_session_id() -> str:
    """Return a UUIDv7, which has a timestamp before its random bits, so that ids sort by creation time."""
    random_digits = os.urandom(10).hex()
    variant = 8 + int(random_digits[3], 16) % 4
    digits = f"{time.time_ns() // 1_000_000:012x}7{random_digits[:3]}{variant:x}{random_digits[4:19]}"
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


class Header(Record, frozen=True, kw_only=True, tag="session"):
    """The first line of a session file."""

    version: int = serialize_default(1)
    """The version of the file format."""
    id: str
    """The session id."""
    timestamp: str = field(default_factory=format_current_time)
    """The creation time, in ISO 8601 format."""
    cwd: str = ""
    """The working directory of the session."""
    parent_session: str | None = None
    """The path of the session file that this session derives from."""


class BaseEntry(Record, frozen=True, kw_only=True):
    """The base class of entries. `SessionLog.append` sets its fields."""

    id: str = ""
    """The entry id, which is unique within the session."""
    parent_id: str | None = serialize_default(None)
    """The id of the previous entry on the branch, or `None` for a root."""
    timestamp: str = ""
    """The time at which it was appended, in ISO 8601 format."""


class MessageEntry(BaseEntry, frozen=True, tag="message"):
    """A message of the conversation."""

    message: Message
    """The stored message."""


class ModelChange(BaseEntry, frozen=True, tag="model_change"):
    """Selects the model for the rest of the branch."""

    provider: str
    """The id of the provider."""
    model_id: str
    """The id of the model."""


class ThinkingChange(BaseEntry, frozen=True, tag="thinking_level_change"):
    """Selects the thinking level for the rest of the branch."""

    thinking_level: str
    """The new level."""


class Compaction(BaseEntry, frozen=True, tag="compaction"):
    """Replaces the earlier messages of the branch with a summary in the model's context."""

    summary: str
    """The text that replaces those messages."""
    first_kept_entry_id: str | None = None
    """The id of the oldest entry that stays in the context. If it is this entry's id, none stays."""
    tokens_before: int = serialize_default(0)
    """The size of the context before the compaction, in tokens."""
    system_message: SystemMessage | None = None
    """The system prompt and the tools at the time of the compaction."""
    details: Any = None
    """JSON data from the plugin that wrote the summary."""
    usage: Usage | None = None
    """The usage of the requests that produced the summary."""
    from_hook: bool = False
    """Whether a plugin produced the summary, instead of the built-in summarizer."""


class BranchSummaryEntry(BaseEntry, frozen=True, tag="branch_summary"):
    """A summary of the branch that the user navigated away from."""

    summary: str
    """The text that the model receives."""
    from_id: str | None = None
    """The id of the leaf of the summarized branch."""
    details: Any = None
    """JSON data from the plugin that wrote the summary."""
    usage: Usage | None = None
    """The usage of the requests that produced the summary."""
    from_hook: bool = False
    """Whether a plugin produced the summary, instead of the built-in summarizer."""


class Replacement(Record, frozen=True):
    """The new content of the message that a `ContextEdit` targets."""

    content: Any
    """A string, or a list of content blocks as JSON data."""


class ContextEdit(BaseEntry, frozen=True, tag="context_edit"):
    """Replaces or hides an earlier message in the model's context. The stored message does not change."""

    target_id: str
    """The id of the entry of that message."""
    replacement: Replacement | None = serialize_default(None)
    """The new content. `None` hides the message from the model."""


class CustomMessageEntry(BaseEntry, frozen=True, tag="custom_message"):
    """The stored form of a `CustomMessage`."""

    custom_type: str
    """The plugin-defined type of the message."""
    content: str | list[Content]
    """The content that the model receives."""
    display: bool = serialize_default(True)
    """Whether the user sees the message."""
    details: Any = None
    """JSON data that the model does not receive."""
    origin: str = serialize_default("plugin")
    """The `Origin` of the message. Any value but `agent` is read as `plugin`."""
    sender: str | None = None
    """The name of the plugin or agent that wrote it."""


class CustomEntry(BaseEntry, frozen=True, tag="custom"):
    """A plugin's state, which the model never receives. `ctx.remember()` appends one."""

    custom_type: str
    """The plugin-defined type of the entry."""
    data: Any = None
    """The state, as JSON data."""


class Label(BaseEntry, frozen=True, tag="label"):
    """Sets or removes the label of another entry."""

    target_id: str
    """The id of that entry."""
    label: str | None = None
    """The new label. `None` removes it."""


class SessionInfo(BaseEntry, frozen=True, tag="session_info"):
    """Sets or removes the name of the session."""

    name: str | None = None
    """The new name. `None` removes it."""


class UsageEntry(BaseEntry, frozen=True, tag="usage"):
    """The usage of model requests outside the conversation, such as those of a child session."""

    kind: str
    """The purpose of the requests."""
    provider: str
    """The id of the provider."""
    model: str
    """The id of the model."""
    usage: Usage
    """The token counts and the cost."""


Entry = (
    MessageEntry
    | ModelChange
    | ThinkingChange
    | Compaction
    | BranchSummaryEntry
    | ContextEdit
    | CustomMessageEntry
    | CustomEntry
    | Label
    | SessionInfo
    | UsageEntry
)
"""Any entry of a session file."""


def _get_tags(union: Any) -> set[str]:
    return {struct_type.__struct_config__.tag for struct_type in get_args(union)}


ENTRY_TYPES = _get_tags(Entry)
MESSAGE_ROLES = _get_tags(Message)
_BLOCK_TYPES = ("text", "image", "thinking", "toolCall")
_ENTRY_DECODER = JsonDecoder[Entry](Entry)  # type: ignore[arg-type]


def decode_entry(line: bytes) -> Entry:
    """Decode `line`, ignoring unknown fields and content blocks. Raises `ValueError` if it is invalid."""
    try:
        return _ENTRY_DECODER.decode(line)
    except ValueError:
        fields = decode_object(line)
        message = fields.get("message", fields)
        if isinstance(message, dict) and isinstance(blocks := message.get("content") or [], list):
            message["content"] = [
                block for block in blocks if isinstance(block, dict) and block.get("type") in _BLOCK_TYPES
            ]
        return _ENTRY_DECODER.decode(encode_json(fields))
