"""Request validation against the types of each vendor's SDK and the ordering rules of its API."""

import collections.abc
import re
import types
import typing
from functools import cache

import typing_extensions
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming


@cache
def _get_fields(expected_type):
    hints = typing_extensions.get_type_hints(expected_type, include_extras=True)
    required = {name for name, hint in hints.items() if typing.get_origin(hint) is typing_extensions.Required}
    return typing_extensions.get_type_hints(expected_type), required


def is_instance_of(value, expected_type):
    """Return whether the JSON `value` matches `expected_type` and has no unknown keys."""
    origin = typing.get_origin(expected_type)
    arguments = typing.get_args(expected_type)
    if typing_extensions.is_typeddict(expected_type):
        fields, required = _get_fields(expected_type)
        has_valid_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_valid_keys and all(is_instance_of(item, fields[name]) for name, item in value.items())
    if origin in (typing.Union, types.UnionType):
        return any(is_instance_of(value, member) for member in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        return isinstance(value, dict)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(is_instance_of(item, arguments[0]) for item in value)
    return expected_type is object or (
        origin is None and isinstance(value, int | float if expected_type is float else expected_type)
    )


def _validate_completions(body):
    # Servers that stream their reasoning in this field accept it in requests; OpenAI's type lacks it.
    messages = [
        {key: value for key, value in message.items() if key != "reasoning_content"} for message in body["messages"]
    ]
    assert is_instance_of(body | {"messages": messages}, CompletionCreateParamsStreaming)
    pending_calls = []
    for message in messages:
        if message["role"] == "tool":
            pending_calls.remove(message["tool_call_id"])
        else:
            assert not pending_calls
            pending_calls = [call["id"] for call in message.get("tool_calls", ())]
            assert all(len(call_id) <= 40 for call_id in pending_calls)
    assert not pending_calls


def _validate_responses(body):
    assert is_instance_of(body, ResponseCreateParamsStreaming)
    items = body["input"]

    def get_call_ids(item_type):
        return [item["call_id"] for item in items if item.get("type") == item_type]

    assert get_call_ids("function_call") == get_call_ids("function_call_output")
    assert all(re.fullmatch(r"[\w-]{1,64}", call_id) for call_id in get_call_ids("function_call"))
    for item, next_item in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            assert item["encrypted_content"]
            assert "id" in next_item


def _validate_messages(body):
    # The SDK has dropped `temperature`, which only the older models take.
    assert is_instance_of(
        {key: value for key, value in body.items() if key != "temperature"}, MessageCreateParamsStreaming
    )
    assert str(body).count("cache_control") <= 4
    assert body.get("thinking", {}).get("budget_tokens", 1024) in range(1024, body["max_tokens"])
    pending_calls = []
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        assert message["role"] == ("user", "assistant")[index % 2]
        assert [block.get("tool_use_id") for block in blocks[: len(pending_calls)]] == pending_calls
        assert all(block.get("text", "x").strip() and block.get("signature", "x") for block in blocks)
        pending_calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[\w-]{1,64}", call_id) for call_id in pending_calls)
    assert not pending_calls


def _validate_gemini(body):
    config = {key: value for key, value in body.items() if key not in ("contents", "generationConfig")}
    gemini.GenerateContentConfig.model_validate(config | body["generationConfig"])
    pending_calls = []
    for content in map(gemini.Content.model_validate, body["contents"]):
        results = [part.function_response for part in content.parts if part.function_response]
        assert [(result.name, result.id) for result in results] == pending_calls
        calls = [part for part in content.parts if part.function_call]
        assert not calls or calls[0].thought_signature
        pending_calls = [(part.function_call.name, part.function_call.id) for part in calls]
    assert not pending_calls


def assert_valid(request):
    validators = {
        "openai-completions": _validate_completions,
        "anthropic-messages": _validate_messages,
        "google-generative-ai": _validate_gemini,
    }
    validators.get(request.api, _validate_responses)(request.body)
