"""Encoding a `Request` as a `generateContent` request body."""

import re
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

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

PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
"""The signature that Google requires on a call that another model made."""
_TOP_LEVEL_FIELDS = ("safetySettings", "cachedContent", "toolConfig", "tools", "serviceTier", "labels")
_DATA_KEYWORDS = ("default", "examples", "enum")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
Json = dict[str, Any]


class Compat(Options, frozen=True):
    """The `compat` keys that this wire format reads."""

    thinking_config: Literal["level", "budget"] | None = None


class _EncodedMessage(NamedTuple):
    """The role of one message, and its parts as JSON."""

    role: str
    parts: list[Raw]
    images: list[Json]
    """The images of a tool result, for a model that accepts them only in a separate user turn."""


def build_request_body(request: Request) -> Json:
    # Gemini 3 introduced thinking levels, call ids, required signatures and images in results.
    is_legacy_model = re.search(r"gemini-[12]\b", request.model.id) is not None
    body: Json = {}
    if request.system:
        body["systemInstruction"] = {"parts": [{"text": request.system}]}
    if request.tools:
        declarations = [
            {
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": _convert_schema(tool.parameters),
            }
            for tool in request.tools
        ]
        body["tools"] = [{"functionDeclarations": declarations}]
    body["contents"] = _build_contents(request, is_legacy_model)
    if request.tools and (choice := request.tool_choice) != "auto":
        calling_config: Json = {"mode": "NONE" if choice == "none" else "ANY"}
        if isinstance(choice, ToolSchema):
            calling_config["allowedFunctionNames"] = [choice.name]
        body["toolConfig"] = {"functionCallingConfig": calling_config}
    config = {"maxOutputTokens": request.max_output_tokens, **_build_thinking_fields(request, is_legacy_model)}
    body["generationConfig"] = config
    for key, value in request.overrides.items():
        if key in _TOP_LEVEL_FIELDS:
            body[key] = value
        elif key == "generationConfig":
            config.update(value)
        else:
            config[key] = value
    return body


def _build_thinking_fields(request: Request, is_legacy_model: bool) -> Json:
    if not request.model.reasoning:
        return {}
    if request.thinking == "off":
        return {"thinkingConfig": {"thinkingBudget": 0}}
    default_config = "budget" if is_legacy_model else "level"
    if (request.parse_compat(Compat).thinking_config or default_config) == "level":
        return {"thinkingConfig": {"includeThoughts": True, "thinkingLevel": request.reasoning_effort.upper()}}
    return {"thinkingConfig": {"includeThoughts": True, "thinkingBudget": max(512, request.thinking_budget)}}


def _convert_schema(node: Any) -> Any:
    """Return the JSON schema `node` with each `const`, which the API does not support, replaced by an `enum`."""
    if isinstance(node, list):
        return [_convert_schema(item) for item in node]
    if not isinstance(node, dict):
        return node
    schema: Json = {}
    for key, value in node.items():
        if key == "const":
            schema["enum"] = [value]
        elif key in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            schema[key] = {name: _convert_schema(subschema) for name, subschema in value.items()}
        else:
            schema[key] = value if key in _DATA_KEYWORDS else _convert_schema(value)
    return schema


def _build_contents(request: Request, is_legacy_model: bool) -> list[Json]:
    """Merge consecutive messages of one role, so that the results of a batch of calls share a turn."""
    encoded: list[_EncodedMessage] = request.encoding_cache.map(
        request.model.key, partial(_encode_message, is_legacy_model), request.messages
    )
    contents: list[Json] = []
    for role, group in groupby((message for message in encoded if message.parts), lambda message: message.role):
        turn = list(group)
        parts = [part for message in turn for part in message.parts]
        contents.append({"role": "user" if role == "tool" else role, "parts": parts})
        if images := [image for message in turn for image in message.images]:
            contents.append({"role": "user", "parts": [{"text": "The images of those results:"}, *images]})
    return contents


def _encode_message(is_legacy_model: bool, message: WireMessage) -> _EncodedMessage:
    images = []
    if isinstance(message, AssistantMessage):
        role = "model"
        parts = _encode_reply(is_legacy_model, message)
    elif isinstance(message, ToolResultMessage):
        images = [_encode_block(block) for block in message.content if isinstance(block, Image)]
        response: Json = {
            "name": message.tool_name,
            "response": {"error" if message.is_error else "output": message.text},
        }
        if not is_legacy_model:
            response["id"] = message.tool_call_id
            if images:
                response["parts"] = images
        role = "tool"
        parts = [{"functionResponse": response}]
    else:
        role = "user"
        parts = [_encode_block(block) for block in get_blocks(message.content)]
    return _EncodedMessage(role, [Raw(encode_json(part)) for part in parts], images if is_legacy_model else [])


def _encode_block(block: Content) -> Json:
    if isinstance(block, Image):
        return {"inlineData": {"mimeType": block.mime_type, "data": block.data}}
    return {"text": block.text}


def _encode_reply(is_legacy_model: bool, message: AssistantMessage) -> list[Json]:
    parts = []
    first_call = next(iter(message.calls), None)
    for block in message.content:
        part: Json
        match block:
            case ToolUse(call_id, name, arguments, signature):
                function_call = {"name": name, "args": arguments}
                if not is_legacy_model:
                    function_call["id"] = call_id
                    if block is first_call:
                        signature = signature or PLACEHOLDER_SIGNATURE
                part = {"functionCall": function_call}
            case Thinking(text, signature):
                part = {"text": text, "thought": True}
            case Text(text, signature):
                part = {"text": text}
        if signature:
            parts.append(part | {"thoughtSignature": signature})
        elif part.get("text") != "":
            parts.append(part)
    return parts
