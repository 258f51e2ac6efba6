"""Messages and their content blocks, as they appear in session files and events."""

import operator
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

from msgspec import Struct, field

Origin = Literal["user", "plugin", "agent"]
"""The kind of author of a message."""
StopReason = Literal["pending", "stop", "length", "toolUse", "error", "aborted", "deferred"]
"""Why a reply ended. `pending` means that it is still streaming, and `length` that it reached the output limit."""


def get_time_ms() -> int:
    """Return the current time in epoch milliseconds."""
    return time.time_ns() // 1_000_000


def serialize_default(value: Any) -> Any:
    """Return a `Record` field whose default `value` is serialized. A plain default would be omitted."""
    return field(default_factory=lambda: value)


class Record(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The base class of immutable data with camelCase keys in JSON. `pi.replace` returns a modified copy."""


class Text(Record, frozen=True, tag="text"):
    """A content block of text."""

    text: str
    """The text."""
    text_signature: str | None = None
    """Opaque provider data that is sent back with the block in later requests."""


class Image(Record, frozen=True, tag="image"):
    """A content block with one image."""

    data: str
    """The image file, encoded as Base64."""
    mime_type: str
    """The media type, such as `image/png`."""

    @property
    def url(self) -> str:
        """The image as a `data:` URL."""
        return f"data:{self.mime_type};base64,{self.data}"


class Thinking(Record, frozen=True, tag="thinking"):
    """A content block with the model's reasoning."""

    thinking: str
    """The reasoning text, or the provider's summary of it."""
    thinking_signature: str | None = None
    """Opaque provider data that is sent back with the block in later requests."""
    redacted: bool = False
    """Whether the provider encrypted the reasoning, which is then only in `thinking_signature`."""


class ToolUse(Record, frozen=True, tag="toolCall"):
    """A content block with an unvalidated tool call. Gates receive the validated `ToolCall` that is created from it."""

    id: str
    """The call id, which the `ToolResultMessage` refers to."""
    name: str
    """The name of the tool."""
    arguments: dict[str, Any]
    """The arguments as the model sent them."""
    thought_signature: str | None = None
    """Opaque provider data that is sent back with the block in later requests."""
    malformed: str | None = None
    """The error message, if the arguments could not be parsed. Such a call never runs."""


Content = Text | Image
"""A content block of a user message, a custom message or a tool result."""
ReplyBlock = Text | Thinking | ToolUse
"""A content block of an assistant message."""


def get_text(content: str | Iterable[Content | ReplyBlock]) -> str:
    """Return the non-empty text blocks of `content` joined by newlines, or `content` itself if it is a string."""
    if isinstance(content, str):
        return content
    return "\n".join(block.text for block in content if isinstance(block, Text) and block.text)


def get_blocks(content: str | Iterable[Content]) -> list[Content]:
    """Return `content` as a new list of blocks. A string becomes one `Text` block."""
    return [Text(content)] if isinstance(content, str) else list(content)


class Cost(Struct, frozen=True, rename="camel"):
    """The cost of model requests in US dollars. `+` and `-` apply to each field."""

    input: float = 0
    """The cost of the uncached input tokens."""
    output: float = 0
    """The cost of the output tokens."""
    cache_read: float = 0
    """The cost of the input tokens that were read from the provider's cache."""
    cache_write: float = 0
    """The cost of the input tokens that were written to the provider's cache."""
    total: float = 0
    """The total cost."""

    def __add__(self, other: Self) -> Self:
        return _combine_fields(operator.add, self, other)

    def __sub__(self, other: Self) -> Self:
        return _combine_fields(operator.sub, self, other)


class Usage(Struct, frozen=True, rename="camel"):
    """The token counts and the cost of model requests. `+` and `-` apply to each field."""

    input: int = 0
    """The number of input tokens, excluding `cache_read` and `cache_write`."""
    output: int = 0
    """The number of output tokens."""
    cache_read: int = 0
    """The number of input tokens that were read from the provider's cache."""
    cache_write: int = 0
    """The number of input tokens that were written to the provider's cache."""
    total_tokens: int = 0
    """The total number of input and output tokens."""
    cost: Cost = Cost()
    """The cost of these tokens."""

    @property
    def prompt_tokens(self) -> int:
        """The number of input tokens, including `cache_read` and `cache_write`."""
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: Self) -> Self:
        return _combine_fields(operator.add, self, other)

    def __sub__(self, other: Self) -> Self:
        return _combine_fields(operator.sub, self, other)


def _combine_fields[S: Struct](combine: Callable[[Any, Any], Any], left: S, right: S) -> S:
    return type(left)(*(combine(getattr(left, name), getattr(right, name)) for name in left.__struct_fields__))


class ToolSchema(Record, frozen=True):
    """The declaration of a tool that is sent to the model."""

    name: str
    """The name that the model calls the tool by."""
    description: str = ""
    """What the tool does and when to use it."""
    parameters: dict[str, Any] = {}
    """The JSON Schema of the tool's arguments."""


class BaseMessage(Record, frozen=True, kw_only=True, tag_field="role"):
    """The base class of messages."""

    timestamp: int = field(default_factory=get_time_ms)
    """The creation time, in epoch milliseconds."""
    origin: Origin = serialize_default("plugin")
    """The kind of author. Only a message from `user` can count as approval."""
    sender: str | None = None
    """The name of the plugin or agent that wrote it."""

    @property
    def role(self) -> str:
        """The tag that identifies the message class in JSON, such as `user` or `toolResult`."""
        return str(self.__struct_config__.tag)


class SystemMessage(BaseMessage, frozen=True, tag="system"):
    """Declares the system prompt and the tools. Each one after the first is a patch to the preceding state."""

    content: str | list[Text] = serialize_default("")
    """System prompt text outside the named sections."""
    sections: dict[str, str | None] = {}
    """The text of each new or changed section of the system prompt, by name. `None` removes the section."""
    tools_added: list[ToolSchema] = []
    """The tools that become available or are redefined."""
    tools_removed: list[ToolSchema] = []
    """The tools that are no longer available."""


class _ContentMessage(BaseMessage, frozen=True):
    """The base class of messages whose content is a string or a list of blocks."""

    content: str | list[Content]
    """The content that the model receives."""

    @property
    def text(self) -> str:
        """The text blocks of `content`, joined by newlines."""
        return get_text(self.content)


class UserMessage(_ContentMessage, frozen=True, kw_only=True, tag="user"):
    """A prompt, from the user or, as `origin` indicates, from a plugin or another agent."""

    origin: Origin = serialize_default("user")
    """The kind of author. Only a message from `user` can count as approval."""
    typed: str | None = None
    """The sender's original text, if a template, a skill, a file or a plugin expanded it."""

    @property
    def original_text(self) -> str:
        """The sender's original text: `typed` if it is set, and otherwise `text`."""
        return self.text if self.typed is None else self.typed


class CustomMessage(_ContentMessage, frozen=True, tag="custom"):
    """A message from a plugin, whose `content` the model receives."""

    custom_type: str
    """The plugin-defined type of the message, which selects its renderer."""
    display: bool = serialize_default(True)
    """Whether the user sees the message."""
    details: Any = None
    """JSON data that the model does not receive."""


class AssistantMessage(BaseMessage, frozen=True, kw_only=True, tag="assistant"):
    """A reply from the model."""

    content: list[ReplyBlock]
    """The text, reasoning and tool calls, in the order that the model produced them."""
    api: str
    """The name of the API through which the request was sent."""
    provider: str
    """The id of the provider."""
    model: str
    """The id of the model."""
    usage: Usage = serialize_default(Usage())
    """The token counts and the cost of the request."""
    stop_reason: StopReason = serialize_default("stop")
    """Why the reply ended."""
    error_message: str | None = None
    """The cause, if the request failed."""
    response_id: str | None = None
    """The provider's id for the response."""
    raw_stop_reason: str | None = None
    """The stop reason as the provider reported it."""
    duration_ms: float | None = None
    """The duration of the request, in milliseconds."""
    thinking_level: str | None = None
    """The thinking level of the request."""
    origin: Origin = serialize_default("agent")
    """The kind of author, which is `agent` for a reply."""

    @property
    def text(self) -> str:
        """The text blocks of `content`, joined by newlines."""
        return get_text(self.content)

    @property
    def calls(self) -> list[ToolUse]:
        """The tool calls in `content`."""
        return [block for block in self.content if isinstance(block, ToolUse)]

    @property
    def failed(self) -> bool:
        """Whether `stop_reason` is `error` or `aborted`."""
        return self.stop_reason in ("error", "aborted")


class ToolResultMessage(BaseMessage, frozen=True, tag="toolResult"):
    """The result of one tool call."""

    tool_call_id: str
    """The `id` of the `ToolUse` block."""
    tool_name: str
    """The name of the tool."""
    content: list[Content]
    """The output that the model receives."""
    is_error: bool = serialize_default(False)
    """Whether the call failed or was denied."""
    details: Any = None
    """JSON data for renderers and plugins, which the model does not receive."""
    usage: Usage | None = None
    """The usage of any model requests that the tool made."""
    duration_ms: float | None = None
    """The duration of the call, in milliseconds."""

    @property
    def text(self) -> str:
        """The text blocks of `content`, joined by newlines."""
        return get_text(self.content)


class ShellMessage(BaseMessage, frozen=True, kw_only=True, tag="bashExecution"):
    """A shell command that the user ran, with its output."""

    command: str
    """The command line."""
    output: str
    """The combined stdout and stderr."""
    exit_code: int | None = None
    """The exit code, or `None` if the command did not exit by itself."""
    cancelled: bool = serialize_default(False)
    """Whether the user aborted the command."""
    truncated: bool = serialize_default(False)
    """Whether `output` is only a part of the output."""
    full_output_path: str | None = None
    """The file with the complete output, if `output` is truncated."""
    exclude_from_context: bool = False
    """Whether the message is hidden from the model."""
    origin: Origin = serialize_default("user")
    """The kind of author. Only a message from `user` can count as approval."""


class CompactionSummary(BaseMessage, frozen=True, tag="compactionSummary"):
    """The summary that replaces the compacted messages in the context."""

    summary: str
    """The text that the model receives."""
    tokens_before: int = serialize_default(0)
    """The size of the context before the compaction, in tokens."""
    details: Any = None
    """JSON data from the plugin that wrote the summary."""


class BranchSummary(BaseMessage, frozen=True, tag="branchSummary"):
    """A summary of the branch that the user navigated away from."""

    summary: str
    """The text that the model receives."""
    from_id: str | None = None
    """The entry id of the leaf of the summarized branch."""


Message = (
    SystemMessage
    | UserMessage
    | AssistantMessage
    | ToolResultMessage
    | ShellMessage
    | CustomMessage
    | CompactionSummary
    | BranchSummary
)
"""Any message of a conversation."""
WireMessage = UserMessage | AssistantMessage | ToolResultMessage
"""A message in a request to a provider. The other message classes are converted to these."""
