"""Encoding a `Request` as a Responses request body. The server stores nothing, so each body has the full history."""

import json
from functools import partial
from typing import Any

from msgspec import Raw

from pi import (
    AssistantMessage,
    Content,
    Image,
    Model,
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

MIN_OUTPUT_TOKENS = 16
MAX_CACHE_KEY_LENGTH = 64
Json = dict[str, Any]


class Compat(Options, frozen=True):
    """The `compat` keys that this wire format reads."""

    supports_developer_role: bool = True
    supports_max_output_tokens: bool = True
    supports_explicit_prompt_cache_mode: bool = False
    reports_service_tier: bool = True
    prompt_cache_key_mode: str = "auto"


def build_request_body(request: Request) -> Json:
    model = request.model
    compat = request.parse_compat(Compat)
    body: Json = {"model": model.id, "stream": True, "store": False}
    if request.session_id and compat.prompt_cache_key_mode != "disabled":
        body["prompt_cache_key"] = request.session_id[:MAX_CACHE_KEY_LENGTH]
    if request.tools:
        # Without `strict: false`, the server would make every optional argument a required one.
        body["tools"] = [
            {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
            | {"strict": False}
            for tool in request.tools
        ]
    role = "developer" if compat.supports_developer_role else "system"
    encoded = request.encoding_cache.map(model.key, partial(_encode_message, model), request.messages)
    system_items = [{"role": role, "content": request.system}] if request.system else []
    body["input"] = [*system_items, *filter(None, encoded)]
    if request.tools and (choice := request.tool_choice) != "auto":
        body["tool_choice"] = {"type": "function", "name": choice.name} if isinstance(choice, ToolSchema) else choice
    if compat.supports_max_output_tokens:
        body["max_output_tokens"] = max(MIN_OUTPUT_TOKENS, request.max_output_tokens)
    if model.reasoning and request.thinking == "off":
        body["reasoning"] = {"effort": model.thinking_level_map.get("off") or "none"}
    elif model.reasoning:
        body["reasoning"] = {"effort": request.reasoning_effort, "summary": "auto"}
        body["include"] = ["reasoning.encrypted_content"]
    if request.uses_long_cache and compat.supports_explicit_prompt_cache_mode:
        body["prompt_cache_options"] = {"ttl": "12h"}
    elif request.uses_long_cache:
        body["prompt_cache_retention"] = "24h"
    return body | request.overrides


def _encode_message(model: Model, message: WireMessage) -> Raw:
    """Return the input items of `message` as comma-separated JSON, without enclosing brackets."""
    if isinstance(message, AssistantMessage):
        items = _encode_reply(model, message)
    elif isinstance(message, ToolResultMessage):
        has_image = any(isinstance(block, Image) for block in message.content)
        output = _encode_content(message.content) if has_image else message.text or "(no output)"
        items = [{"type": "function_call_output", "call_id": message.tool_call_id.partition("|")[0], "output": output}]
    else:
        items = [{"role": "user", "content": _encode_content(get_blocks(message.content))}]
    return Raw(encode_json(items)[1:-1])


def _encode_content(blocks: list[Content]) -> list[Json]:
    return [
        {"type": "input_text", "text": block.text}
        if isinstance(block, Text)
        else {"type": "input_image", "detail": "auto", "image_url": block.url}
        for block in blocks
    ]


def _encode_reply(model: Model, message: AssistantMessage) -> list[Json]:
    """Encode a reply. The server pairs reasoning with the next item by id, and rejects either one alone."""
    reasoning_items = [
        _parse_signature(block.thinking_signature) for block in message.content if isinstance(block, Thinking)
    ]
    include_ids = model.is_source_of(message) and all(map(_can_replay, reasoning_items))
    items = []
    remaining_reasoning_items = iter(reasoning_items)
    for block in message.content:
        if isinstance(block, ToolUse):
            call_id, _, item_id = block.id.partition("|")
            call = {"call_id": call_id, "name": block.name, "arguments": encode_json(block.arguments).decode()}
            id_field = {"id": item_id} if item_id and include_ids else {}
            items.append({"type": "function_call", **id_field, **call})
        elif isinstance(block, Text):
            items.append(_encode_text(block, include_ids))
        elif include_ids:
            items.append(next(remaining_reasoning_items))
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items


def _can_replay(item: Json) -> bool:
    return bool(item) and (item.get("type") != "reasoning" or any(map(item.get, ("encrypted_content", "content"))))


def _encode_text(block: Text, include_id: bool) -> Json:
    signature = _parse_signature(block.text_signature)
    item: Json = {"type": "message", "role": "assistant", "content": block.text}
    if include_id and signature.get("id"):
        content = [{"type": "output_text", "text": block.text, "annotations": []}]
        item |= {"id": signature["id"], "status": "completed", "content": content}
    if signature.get("phase"):
        item["phase"] = signature["phase"]
    return item


def _parse_signature(signature: str | None) -> Json:
    try:
        value = json.loads(signature or "{}")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
