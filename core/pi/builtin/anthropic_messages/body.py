"""Encoding a `Request` as a Messages request body."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Raw

from pi import (
    AssistantMessage,
    Content,
    Image,
    Options,
    Request,
    Text,
    Thinking,
    ToolResultMessage,
    ToolSchema,
    ToolUse,
    WireMessage,
)
from pi.model import get_blocks
from pi.utils import encode_json

MIN_THINKING_BUDGET = 1024
Json = dict[str, Any]


class Compat(Options, frozen=True):
    """The `compat` keys that this wire format reads."""

    force_adaptive_thinking: bool = False
    supports_temperature: bool = True
    binds_thinking: bool = False
    """Whether the server rejects thinking whose history changed, as in a compaction, unless told to drop it."""


class _EncodedMessage(NamedTuple):
    """The role of one message, and its content blocks as JSON."""

    role: str
    blocks: list[Raw]


def build_request_body(request: Request) -> Json:
    compat = request.parse_compat(Compat)
    body: Json = {"model": request.model.id, "stream": True}
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": {"type": "object"} | tool.parameters}
            for tool in request.tools
        ]
        body["tools"][-1] |= request.cache_breakpoint
    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system} | request.cache_breakpoint]
    body["messages"] = _build_messages(request)
    body["max_tokens"] = request.max_output_tokens
    choice = request.tool_choice if request.tools else "auto"
    if isinstance(choice, ToolSchema):
        body["tool_choice"] = {"type": "tool", "name": choice.name}
    elif choice != "auto":
        body["tool_choice"] = {"type": "any" if choice == "required" else "none"}
    if request.model.reasoning and choice in ("auto", "none"):
        body |= _build_thinking_fields(request, compat)
    elif request.model.reasoning:
        body["thinking"] = {"type": "disabled"}
    body |= request.overrides
    if not compat.supports_temperature or body.get("thinking", {}).get("type") in ("enabled", "adaptive"):
        body.pop("temperature", None)
    return body


def get_beta_features(body: Json) -> Iterator[str]:
    """Yield the values of the `anthropic-beta` header that `body` needs."""
    thinking = body.get("thinking", {})
    if thinking.get("type") == "enabled":
        yield "interleaved-thinking-2025-05-14"
    if "block_binding" in thinking:
        yield "thinking-binding-controls-2026-08-01"


def _build_thinking_fields(request: Request, compat: Compat) -> Json:
    display_fields: Json = {"display": "summarized"}
    if compat.binds_thinking:
        display_fields["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    if request.thinking != "off" and compat.force_adaptive_thinking:
        effort = "low" if request.reasoning_effort == "minimal" else request.reasoning_effort
        return {"thinking": {"type": "adaptive"} | display_fields, "output_config": {"effort": effort}}
    if request.thinking_budget >= MIN_THINKING_BUDGET:
        return {"thinking": {"type": "enabled", "budget_tokens": request.thinking_budget} | display_fields}
    return {"thinking": {"type": "disabled"}}


def _build_messages(request: Request) -> list[Json]:
    """Merge consecutive messages of one role, so that the results of a batch of calls share a message."""
    encoded: list[_EncodedMessage] = request.encoding_cache.map(request.model.key, _encode_message, request.messages)
    messages: list[Json] = [
        {"role": role, "content": [block for message in group for block in message.blocks]}
        for role, group in groupby((message for message in encoded if message.blocks), lambda message: message.role)
    ]
    # A single message outside a session is never resent, and a cache write costs extra.
    if messages and messages[-1]["role"] == "user" and (request.session_id or len(messages) > 1):
        blocks = messages[-1]["content"]
        blocks[-1] = Raw(bytes(blocks[-1])[:-1] + b"," + encode_json(request.cache_breakpoint)[1:])
    return messages


def _encode_message(message: WireMessage) -> _EncodedMessage:
    if isinstance(message, AssistantMessage):
        role = "assistant"
        blocks = [wire_block for block in message.content for wire_block in _encode_reply_block(block)]
    elif isinstance(message, ToolResultMessage):
        content = _encode_content(message.content) or "(no output)"
        result = {"tool_use_id": message.tool_call_id, "content": content, "is_error": message.is_error}
        role = "user"
        blocks = [{"type": "tool_result", **result}]
    else:
        role = "user"
        blocks = _encode_content(get_blocks(message.content))
    return _EncodedMessage(role, [Raw(encode_json(block)) for block in blocks])


def _encode_reply_block(block: Text | Thinking | ToolUse) -> list[Json]:
    if isinstance(block, ToolUse):
        return [{"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments}]
    if isinstance(block, Text):
        return _encode_content([block])
    if not block.thinking_signature:
        return _encode_content([Text(block.thinking)])
    if block.redacted:
        return [{"type": "redacted_thinking", "data": block.thinking_signature}]
    return [{"type": "thinking", "thinking": block.thinking, "signature": block.thinking_signature}]


def _encode_content(blocks: list[Content]) -> list[Json]:
    """Encode `blocks`, omitting blank text, which the API rejects."""
    wire_blocks: list[Json] = []
    for block in blocks:
        if isinstance(block, Image):
            source = {"type": "base64", "media_type": block.mime_type, "data": block.data}
            wire_blocks.append({"type": "image", "source": source})
        elif block.text.strip():
            wire_blocks.append({"type": "text", "text": block.text})
    return wire_blocks
