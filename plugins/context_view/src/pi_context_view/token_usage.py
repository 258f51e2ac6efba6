"""Splitting the next request into parts. Sizes come from the request itself, so the parts sum to what is sent."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

from pi import (
    AssistantMessage,
    BranchSummary,
    CompactionSummary,
    Context,
    CustomMessage,
    Message,
    Model,
    Preview,
    Request,
    ToolResultMessage,
    UserMessage,
    WireMessage,
)
from pi.model import estimate_tokens, get_text, to_user_content
from pi.utils import encode_json

UNKNOWN_PLUGIN = "(unknown)"


class Category(StrEnum):
    """The categories of `/context usage`. Values are display labels."""

    SYSTEM = "System prompt"
    FILES = "Context files"
    SKILLS = "Skills"
    TOOLS = "Tool schemas"
    MESSAGES = "Messages"
    RESULTS = "Tool results"
    SUMMARIES = "Summaries"


class RequestPart(NamedTuple):
    """A prompt section, tool schema or message, with its estimated token count."""

    category: Category
    tokens: float
    plugin: str | None = None
    """Set for a part that the user does not see in the conversation."""
    name: str = ""
    text: str = ""


class ContextUsage(NamedTuple):
    """The parts of the next request to `model`."""

    model: Model
    parts: list[RequestPart]
    reported_tokens: int | None
    """The provider's count up to its last reply, if still valid. The parts up to that reply are scaled to it."""

    @property
    def used_tokens(self) -> int:
        return round(sum(part.tokens for part in self.parts))

    @property
    def tokens_by_category(self) -> dict[Category, int]:
        """Integer token counts that sum to `used_tokens`."""
        totals = {}
        cumulative_tokens = 0.0
        for category in Category:
            previous_tokens = cumulative_tokens
            cumulative_tokens += sum(part.tokens for part in self.parts if part.category == category)
            totals[category] = round(cumulative_tokens) - round(previous_tokens)
        return totals


async def measure_usage(ctx: Context) -> ContextUsage:
    """Return the token usage of the request that the session would send next."""
    preview = await ctx.preview()
    request = preview.request
    reply = preview.measured
    message_parts = list(_iter_message_parts(preview))
    parts = [*_iter_system_parts(preview, ctx), *_iter_tool_parts(preview), *message_parts]
    reply_indexes = [
        index
        for index, message in enumerate(request.messages)
        if reply and _get_message_key(message) == _get_message_key(reply)
    ]
    if not (reply and reply_indexes):
        return ContextUsage(request.model, parts, None)
    measured_part_count = len(parts) - len(message_parts) + reply_indexes[-1] + 1
    reported_tokens = reply.usage.prompt_tokens + reply.usage.output
    scale = reported_tokens / sum(part.tokens for part in parts[:measured_part_count])
    scaled_parts = [part._replace(tokens=part.tokens * scale) for part in parts[:measured_part_count]]
    return ContextUsage(request.model, [*scaled_parts, *parts[measured_part_count:]], reported_tokens)


def _build_text_part(category: Category, plugin: str, name: str, text: str) -> RequestPart:
    return RequestPart(category, estimate_tokens(UserMessage(text)), plugin, name, text)


def _iter_system_parts(preview: Preview, ctx: Context) -> Iterator[RequestPart]:
    remaining_text = preview.request.system
    categories = {"instructions": Category.FILES, "skills": Category.SKILLS}
    for name, (plugin, text) in preview.sections.items():
        if text in remaining_text:
            remaining_text = remaining_text.replace(text, "", 1)
            tools = ctx.active_tools.values() if name == "rules" else ()
            for tool in tools:
                line = f"\n- {tool.guidance}"
                if tool.guidance and line in text:
                    text = text.replace(line, "", 1)
                    yield _build_text_part(
                        Category.SYSTEM, preview.tool_owners[tool.name], f"advice {tool.name}", line[1:]
                    )
            yield _build_text_part(
                categories.get(name, Category.SYSTEM), plugin or UNKNOWN_PLUGIN, f"section {name}", text
            )
    if remaining_text.strip():
        plugin = _format_rewriting_plugins(preview, lambda request: request.system)
        yield _build_text_part(Category.SYSTEM, plugin, "other system text", remaining_text.strip())


def _iter_tool_parts(preview: Preview) -> Iterator[RequestPart]:
    for schema in preview.request.tools:
        plugin = preview.tool_owners.get(schema.name) or _format_rewriting_plugins(
            preview, lambda request: request.tools
        )
        yield _build_text_part(Category.TOOLS, plugin, f"tool {schema.name}", encode_json(schema).decode())


def _format_rewriting_plugins(preview: Preview, get_field: Callable[[Request], object]) -> str:
    return (
        ", ".join(
            plugin
            for plugin, (old_request, new_request) in preview.rewrites
            if get_field(old_request) != get_field(new_request)
        )
        or UNKNOWN_PLUGIN
    )


def _get_message_key(message: Message) -> tuple[int, str]:
    """Return a key for `message` that is unchanged by conversion to a `WireMessage`."""
    if isinstance(message, ToolResultMessage):
        return message.timestamp, message.tool_call_id
    if isinstance(message, AssistantMessage):
        return message.timestamp, "reply"
    return message.timestamp, get_text(to_user_content(message))


def _iter_message_parts(preview: Preview) -> Iterator[RequestPart]:
    """Yield one part for each message of the request, in order."""
    originals = {_get_message_key(message): message for message in preview.messages}
    authors = {_get_message_key(message): plugin for plugin, message in preview.added}
    for plugin, (old_request, new_request) in preview.rewrites:
        existing_ids = set(map(id, old_request.messages))
        authors |= {
            _get_message_key(message): plugin for message in new_request.messages if id(message) not in existing_ids
        }
    for message in preview.request.messages:
        key = _get_message_key(message)
        yield _build_message_part(message, originals.get(key, message), authors.get(key))


def _build_message_part(wire_message: WireMessage, original: Message, author: str | None) -> RequestPart:
    if isinstance(original, CompactionSummary | BranchSummary):
        category = Category.SUMMARIES
    elif isinstance(wire_message, ToolResultMessage):
        category = Category.RESULTS
    else:
        category = Category.MESSAGES
    name = f"message {original.custom_type if isinstance(original, CustomMessage) else wire_message.role}"
    if isinstance(original, CustomMessage) or (isinstance(original, UserMessage) and original.origin == "plugin"):
        author = author or original.sender or UNKNOWN_PLUGIN
    return RequestPart(category, estimate_tokens(wire_message), author, name, wire_message.text if author else "")
