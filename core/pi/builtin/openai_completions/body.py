"""Encoding a `Request` as a Chat Completions request body."""

import json
from functools import partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from msgspec import Raw

from pi import (
    AssistantMessage,
    Content,
    Image,
    Options,
    Request,
    SystemMessage,
    Text,
    Thinking,
    ToolResultMessage,
    ToolSchema,
    WireMessage,
)
from pi.model import estimate_tokens, get_blocks, get_text
from pi.utils import encode_json

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
Json = dict[str, Any]


class Compat(Options, frozen=True):
    """The `compat` keys that this wire format reads, which describe how a server differs from OpenAI's."""

    supports_store: bool = True
    supports_reasoning_effort: bool = True
    supports_usage_in_streaming: bool = True
    supports_developer_role: bool | None = None
    max_tokens_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    requires_tool_result_name: bool = False
    requires_assistant_after_tool_result: bool = False
    requires_non_null_assistant_content: bool = False
    requires_thinking_as_text: bool = False
    requires_reasoning_content_on_assistant_messages: bool = False
    thinking_format: str = "openai"
    thinking_token_budget_field: str | None = None
    chat_template_kwargs: Json | None = None
    cache_control_format: str | None = None
    open_router_routing: Json | None = None
    vercel_gateway_routing: Json | None = None


class _EncodedMessage(NamedTuple):
    """One message as JSON, with its role."""

    role: str
    json: Raw
    images: list[Image]
    """The images of a tool result, which only a user message can carry."""


_get_json = attrgetter("json")
_get_images = attrgetter("images")


def build_request_body(request: Request) -> Json:
    """Return the body with its per-turn fields last, so that consecutive bodies share a byte prefix."""
    model = request.model
    compat = request.parse_compat(Compat)
    body: Json = {"model": model.id, "stream": True}
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
            }
            for tool in request.tools
        ]
    body["messages"] = _build_messages(request, compat)
    choice = request.tool_choice if request.tools else "auto"
    if isinstance(choice, ToolSchema):
        body["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
    elif choice != "auto":
        body["tool_choice"] = choice
    if request.max_tokens or _can_fit_output_limit(request):
        body[compat.max_tokens_field] = request.max_output_tokens
    if compat.supports_usage_in_streaming:
        body["stream_options"] = {"include_usage": True}
    if compat.supports_store:
        body["store"] = False
    if compat.open_router_routing:
        body["provider"] = compat.open_router_routing
    if compat.vercel_gateway_routing:
        body["providerOptions"] = {"gateway": compat.vercel_gateway_routing}
    is_routed_to_anthropic = compat.thinking_format == "openrouter" and model.id.lstrip("~").startswith("anthropic/")
    if compat.cache_control_format == "anthropic" or is_routed_to_anthropic:
        _add_cache_breakpoints(body, request.cache_breakpoint)
    if model.reasoning:
        body |= _build_thinking_fields(request, compat)
    return body | request.overrides


def _can_fit_output_limit(request: Request) -> bool:
    """Return whether the output limit fits in the context window, even if the prompt is twice its estimated size.

    vLLM rejects a limit that does not fit, and without a limit it uses the remaining window.
    """
    system_message = SystemMessage(request.system, {}, list(request.tools))
    estimated_tokens = sum(map(estimate_tokens, [system_message, *request.messages]))
    return 2 * estimated_tokens + request.max_output_tokens <= request.model.context_window


def _build_thinking_fields(request: Request, compat: Compat) -> Json:
    is_enabled = request.thinking != "off"
    effort = request.reasoning_effort if is_enabled else request.model.thinking_level_map.get("off")
    effort_fields: Json = {"reasoning_effort": effort} if effort and compat.supports_reasoning_effort else {}
    toggle_fields: Json = {"thinking": {"type": "enabled" if is_enabled else "disabled"}}
    fields: Json
    match compat.thinking_format:
        case "openrouter":
            fields = {"reasoning": {"effort": effort or "none"}}
        case "deepseek":
            fields = toggle_fields | effort_fields if is_enabled else toggle_fields
        case "zai":
            fields = toggle_fields
        case "qwen":
            fields = {"enable_thinking": is_enabled}
        case "qwen-chat-template":
            fields = {"chat_template_kwargs": {"enable_thinking": is_enabled, "preserve_thinking": True}}
        case "chat-template":
            kwargs = _expand_template_kwargs(compat.chat_template_kwargs or {}, request, effort)
            fields = {"chat_template_kwargs": kwargs} if kwargs else {}
        case _:
            fields = effort_fields
    if is_enabled and compat.thinking_token_budget_field:
        fields[compat.thinking_token_budget_field] = request.thinking_budget
    return fields


def _expand_template_kwargs(kwargs: Json, request: Request, effort: str | None) -> Json:
    """Return `kwargs` with each `{"$var": NAME}` substituted, omitting null values and `omitWhenOff` ones when off."""
    is_enabled = request.thinking != "off"
    variables = {
        "thinking.enabled": is_enabled,
        "thinking.effort": effort,
        "thinking.budget": request.thinking_budget or None,
    }
    expanded_kwargs = {}
    for name, value in kwargs.items():
        if isinstance(value, dict):
            if value.get("omitWhenOff") and not is_enabled:
                continue
            if "$var" in value:
                value = variables.get(value["$var"])
        if value is not None:
            expanded_kwargs[name] = value
    return expanded_kwargs


def _build_messages(request: Request, compat: Compat) -> list[Raw | Json]:
    model = request.model
    supports_developer_role = compat.supports_developer_role
    if supports_developer_role is None:
        supports_developer_role = "//api.openai.com/" in model.base_url
    role = "developer" if supports_developer_role and model.reasoning else "system"
    messages: list[Raw | Json] = [{"role": role, "content": request.system}] if request.system else []
    images: list[Content] = []
    previous_role = ""

    def append_user_message(message: Raw | Json) -> None:
        if previous_role == "tool" and compat.requires_assistant_after_tool_result:
            messages.append({"role": "assistant", "content": "I have the results."})
        messages.append(message)

    encoded: list[_EncodedMessage] = request.encoding_cache.map(
        model.key, partial(_encode_message, compat, model.reasoning), request.messages
    )
    if not (compat.requires_assistant_after_tool_result or any(map(_get_images, encoded))):
        return [*messages, *map(_get_json, encoded)]
    for message in [*encoded, None]:
        if images and (message is None or message.role != "tool"):
            content = _encode_user_content([Text("The images of those results:"), *images])
            append_user_message({"role": "user", "content": content})
            images = []
            previous_role = "user"
        if message is None:
            break
        if message.role == "user":
            append_user_message(message.json)
        else:
            messages.append(message.json)
        images += message.images
        previous_role = message.role
    return messages


def _encode_message(compat: Compat, is_reasoning_model: bool, message: WireMessage) -> _EncodedMessage:
    images = []
    if isinstance(message, AssistantMessage):
        wire_message = _encode_reply(compat, is_reasoning_model, message)
    elif isinstance(message, ToolResultMessage):
        images = [block for block in message.content if isinstance(block, Image)]
        text = message.text or ("(an image follows)" if images else "(no output)")
        wire_message = {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}
        if compat.requires_tool_result_name:
            wire_message["name"] = message.tool_name
    else:
        wire_message = {"role": "user", "content": _encode_user_content(get_blocks(message.content))}
    return _EncodedMessage(wire_message["role"], Raw(encode_json(wire_message)), images)


def _encode_user_content(blocks: list[Content]) -> str | list[Json]:
    if all(isinstance(block, Text) for block in blocks):
        return get_text(blocks)
    return [
        {"type": "text", "text": block.text}
        if isinstance(block, Text)
        else {"type": "image_url", "image_url": {"url": block.url}}
        for block in blocks
    ]


def _encode_reply(compat: Compat, is_reasoning_model: bool, message: AssistantMessage) -> Json:
    thinking_blocks = [block for block in message.content if isinstance(block, Thinking) and block.thinking]
    thinking = "\n".join(block.thinking for block in thinking_blocks)
    text = message.text
    if compat.requires_thinking_as_text and thinking:
        text = f"{thinking}\n\n{text}".rstrip()
        thinking = ""
    empty_content = "" if compat.requires_non_null_assistant_content or not message.calls else None
    wire_message: Json = {"role": "assistant", "content": text or empty_content}
    if compat.requires_reasoning_content_on_assistant_messages and is_reasoning_model:
        wire_message["reasoning_content"] = ""
    if thinking and (field := thinking_blocks[0].thinking_signature) in REASONING_FIELDS:
        wire_message[field] = thinking
    for block in message.content:
        if isinstance(block, Thinking) and (block.thinking_signature or "").startswith("[{"):
            wire_message["reasoning_details"] = json.loads(block.thinking_signature or "")
    if calls := message.calls:
        wire_message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": encode_json(call.arguments).decode()},
            }
            for call in calls
        ]
    return wire_message


def _add_cache_breakpoints(body: Json, cache_breakpoint: Json) -> None:
    """Mark the last tool and the first and last messages, because Anthropic's models cache only up to a breakpoint."""
    if tools := body.get("tools"):
        tools[-1] |= cache_breakpoint
    messages = body["messages"]
    for index in {0, len(messages) - 1} if messages else ():
        message = json.loads(encode_json(messages[index]))
        if content := message["content"]:
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            messages[index] = message | {"content": [*parts[:-1], parts[-1] | cache_breakpoint]}
