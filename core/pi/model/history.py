"""Conversion of stored messages to a history that a model accepts. The stored messages are never modified."""

import math
import re
import zlib
from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from pi.model.request import EncodingCache
from pi.model.spec import Model
from pi.types.messages import (
    AssistantMessage,
    BranchSummary,
    CompactionSummary,
    Content,
    CustomMessage,
    Image,
    Message,
    ReplyBlock,
    ShellMessage,
    SystemMessage,
    Text,
    Thinking,
    ToolResultMessage,
    ToolSchema,
    ToolUse,
    UserMessage,
    WireMessage,
    get_blocks,
    get_text,
)
from pi.utils.jsonio import encode_json

IMAGE_TOKENS = 1200
CHARACTERS_PER_TOKEN = 4
MISSING_RESULT_TEXT = "This call was interrupted and its outcome is unknown. Check its effects before you repeat it."


class SystemState:
    """The system prompt and tools that result from applying a sequence of `SystemMessage` patches.

    Args:
        messages: A conversation. Its system messages are applied in order, and other messages are ignored.
    """

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.prompt_texts: list[str] = []
        """The non-empty `content` of each applied message, which precedes the sections in `prompt`."""
        self.sections: dict[str, str] = {}
        """The text of each prompt section, by name."""
        self.tools: dict[str, ToolSchema] = {}
        """The declared tools, by name."""
        for message in messages:
            if isinstance(message, SystemMessage):
                self.apply_message(message)

    def apply_message(self, message: SystemMessage) -> None:
        """Update this state with the content, section changes and tool changes of `message`."""
        if text := get_text(message.content):
            self.prompt_texts.append(text)
        self.sections = {name: text for name, text in (self.sections | message.sections).items() if text is not None}
        for tool in message.tools_removed:
            self.tools.pop(tool.name, None)
        self.tools |= {tool.name: tool for tool in message.tools_added}

    def build_patch(self, sections: dict[str, str], tools: Sequence[ToolSchema]) -> SystemMessage | None:
        """Return the message that changes this state to `sections` and `tools`, or `None` if nothing differs."""
        changed_sections: dict[str, str | None] = {name: None for name in self.sections if name not in sections}
        changed_sections |= {name: text for name, text in sections.items() if self.sections.get(name) != text}
        added_tools = [tool for tool in tools if self.tools.get(tool.name) != tool]
        tool_names = {tool.name for tool in tools}
        removed_tools = [ToolSchema(name) for name in self.tools if name not in tool_names]
        if not (changed_sections or added_tools or removed_tools):
            return None
        return SystemMessage(sections=changed_sections, tools_added=added_tools, tools_removed=removed_tools)

    @property
    def prompt(self) -> str:
        """The complete system prompt."""
        return "\n\n".join([*self.prompt_texts, *self.sections.values()])

    def to_message(self) -> SystemMessage:
        """Return a single message that produces this state when it is applied to an empty one."""
        return SystemMessage("\n\n".join(self.prompt_texts), dict(self.sections), list(self.tools.values()))


class HistoryConverter:
    """An incremental `to_wire_messages` for a growing conversation, which converts only the new messages."""

    def __init__(self) -> None:
        self._adapted_messages: EncodingCache[Message, WireMessage | None] = EncodingCache()
        self._stable_prefix: list[WireMessage | None] = []
        """The messages before the last reply. Later messages cannot change how their calls and results pair."""
        self._paired_prefix: list[WireMessage] = []
        self._call_ids: set[str] = set()
        self._model_key = ""

    def convert_messages(self, messages: Iterable[Message], model: Model) -> list[WireMessage]:
        adapted_messages = self._adapted_messages.map(
            (model.ref, model.api, model.input), partial(_adapt_message, model), messages
        )
        reply_indexes = (
            index
            for index in reversed(range(len(adapted_messages)))
            if type(adapted_messages[index]) is AssistantMessage
        )
        last_reply_index = next(reply_indexes, 0)
        start = len(self._stable_prefix)
        has_same_prefix = (
            0 < start <= last_reply_index
            and type(adapted_messages[start]) is AssistantMessage
            and adapted_messages[:start] == self._stable_prefix
        )
        if not has_same_prefix or model.key != self._model_key:
            start = 0
            self._paired_prefix = []
            self._call_ids = set()
            self._model_key = model.key
        self._paired_prefix += _pair_calls(adapted_messages[start:last_reply_index], model, self._call_ids)
        self._stable_prefix = adapted_messages[:last_reply_index]
        return self._paired_prefix + _pair_calls(adapted_messages[last_reply_index:], model, set(self._call_ids))


def to_wire_messages(messages: Iterable[Message], model: Model) -> list[WireMessage]:
    """Return `messages` converted to a history that `model` accepts.

    Every tool call is followed by exactly one result. System messages, failed replies and other models' thinking are
    dropped, other models' call ids are rewritten, and images become text if `model` has no image input.
    """
    return HistoryConverter().convert_messages(messages, model)


def _pair_calls(messages: Iterable[WireMessage | None], model: Model, call_ids: set[str]) -> list[WireMessage]:
    """Put one result right after each call, and drop results that have no call. Adds the ids used to `call_ids`."""
    paired_messages: list[WireMessage] = []
    pending_calls: dict[str, ToolUse] = {}
    deferred_messages: list[WireMessage] = []

    def close_batch() -> None:
        paired_messages.extend(
            ToolResultMessage(call.id, call.name, [Text(MISSING_RESULT_TEXT)], True) for call in pending_calls.values()
        )
        paired_messages.extend(deferred_messages)
        deferred_messages.clear()

    for message in messages:
        if type(message) is ToolResultMessage:
            if call := pending_calls.pop(message.tool_call_id, None):
                paired_messages.append(
                    message if call.id == message.tool_call_id else replace(message, tool_call_id=call.id)
                )
        elif type(message) is AssistantMessage:
            if pending_calls or deferred_messages:
                close_batch()
            wire_message = message if model.is_source_of(message) else _rewrite_call_ids(message, model, call_ids)
            paired_messages.append(wire_message)
            pending_calls = {
                stored_call.id: call for stored_call, call in zip(message.calls, wire_message.calls, strict=True)
            }
            call_ids.update(call.id for call in pending_calls.values())
        elif message is not None:
            deferred_messages.append(message)
    close_batch()
    return paired_messages


def _adapt_message(model: Model, message: Message) -> WireMessage | None:
    if isinstance(message, AssistantMessage):
        if message.failed:
            return None
        is_same_model = model.is_source_of(message)
        content = [block for block in (_to_portable_block(block, is_same_model) for block in message.content) if block]
        # Servers reject a message with only thinking. A plugin that adds one knows that its model accepts it.
        has_content = any(message.origin == "plugin" or not isinstance(block, Thinking) for block in content)
        return replace(message, content=content) if has_content else None
    if isinstance(message, ToolResultMessage):
        return replace(message, content=_replace_unsupported_images(message.content, model))
    user_content = to_user_content(message)
    if not user_content:
        return None
    return UserMessage(
        _replace_unsupported_images(user_content, model), timestamp=message.timestamp, origin=message.origin
    )


def _to_portable_block(block: ReplyBlock, is_same_model: bool) -> ReplyBlock | None:
    """Strip thinking and signatures from another model's block, because only their author can read them."""
    if is_same_model:
        return block
    if isinstance(block, ToolUse):
        return replace(block, thought_signature=None)
    return Text(block.text) if isinstance(block, Text) and block.text else None


def _rewrite_call_ids(message: AssistantMessage, model: Model, used_ids: set[str]) -> AssistantMessage:
    """Rewrite the call ids of another model's reply. A model's own ids are kept, because some servers parse them."""
    content = [
        replace(block, id=_get_portable_call_id(block.id, model, used_ids)) if type(block) is ToolUse else block
        for block in message.content
    ]
    return replace(message, content=content)


def _get_portable_call_id(call_id: str, model: Model, used_ids: set[str]) -> str:
    """Return an id that `model.api` accepts and `used_ids` lacks. The Responses formats join two ids with `|`."""
    id_pattern = r"[\w-]{1,40}" + (r"(\|[\w-]+)?" if "responses" in model.api else "")
    if call_id not in used_ids and re.fullmatch(id_pattern, call_id, re.ASCII):
        return call_id
    digest = zlib.crc32(f"{len(used_ids)} {call_id}".encode(errors="replace"))
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', call_id)[:31]}_{digest:08x}"


def _replace_unsupported_images(content: list[Content], model: Model) -> list[Content]:
    if "image" in model.input:
        return content
    return [
        Text("[An image is left out: this model reads only text.]") if isinstance(block, Image) else block
        for block in content
    ]


def to_user_content(message: Message) -> list[Content]:
    """Return the content that represents `message` in a user turn.

    User and custom messages keep their content; summaries and shell messages are formatted as text. The result is
    empty for assistant, tool result and system messages, and for shell messages that are excluded from the context.
    """
    match message:
        case UserMessage() | CustomMessage():
            return [block for block in get_blocks(message.content) if isinstance(block, Image) or block.text]
        case CompactionSummary():
            return [Text(f"The conversation so far, summarised:\n<summary>\n{message.summary}\n</summary>")]
        case BranchSummary():
            return [Text(f"A line of work that was tried and left:\n<summary>\n{message.summary}\n</summary>")]
        case ShellMessage() if not message.exclude_from_context:
            status = "cancelled" if message.cancelled else f"exit code {message.exit_code}"
            text = f"I ran a command ({status}):\n<shell>\n$ {message.command}\n{message.output}\n</shell>"
            if message.full_output_path:
                text += f"\nThe full output is in {message.full_output_path}"
            return [Text(text)]
    return []


def estimate_tokens(message: Message) -> int:
    """Return the estimated token count of `message`, at four characters per token and 1,200 tokens per image."""
    if isinstance(message, SystemMessage):
        return len(encode_json(message)) // CHARACTERS_PER_TOKEN
    if isinstance(message, AssistantMessage) and message.failed:
        return 0
    blocks = message.content if isinstance(message, AssistantMessage | ToolResultMessage) else to_user_content(message)
    character_count = 0
    for block in blocks:
        match block:
            case Text(text) | Thinking(text):
                character_count += len(text)
            case ToolUse():
                character_count += len(block.name) + len(encode_json(block.arguments))
            case Image():
                character_count += IMAGE_TOKENS * CHARACTERS_PER_TOKEN
    return math.ceil(character_count / CHARACTERS_PER_TOKEN)
