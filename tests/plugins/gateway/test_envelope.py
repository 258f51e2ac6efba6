"""A provider's reasoning reaches the client encrypted, and returns to the provider unchanged."""

import base64
import json
import time

import openai
import pytest

from pi.testing import call, say
from tests.plugins.gateway.serving import (
    HELLO_MESSAGES,
    WEATHER_TOOL,
    GatewayProcess,
    encode_chunk,
    encode_events,
    install_gateway,
)

SECRET = "U0VDUkVUIFJFQVNPTklORw=="
ARGUMENTS = '{"city":"Oslo"}'

REASONING = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Hm."}],
    "encrypted_content": SECRET,
}
FUNCTION_CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "weather", "arguments": ARGUMENTS}
RESPONSES_STREAM = encode_events(
    {"type": "response.output_item.added", "output_index": 0, "item": {"type": "reasoning", "id": "rs_1"}},
    {"type": "response.reasoning_summary_text.delta", "output_index": 0, "summary_index": 0, "delta": "Hm."},
    {"type": "response.output_item.done", "output_index": 0, "item": REASONING},
    {"type": "response.output_item.added", "output_index": 1, "item": FUNCTION_CALL | {"arguments": ""}},
    {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": ARGUMENTS},
    {"type": "response.output_item.done", "output_index": 1, "item": FUNCTION_CALL},
    {"type": "response.completed", "response": {"status": "completed", "usage": {"output_tokens": 5}}},
)

TOOL_USE = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}}
REDACTED = {"type": "redacted_thinking", "data": "aGlkZGVu"}
ANTHROPIC_STREAM = encode_events(
    {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 5}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hm."}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": SECRET}},
    {"type": "content_block_stop", "index": 0},
    {"type": "content_block_start", "index": 1, "content_block": REDACTED},
    {"type": "content_block_stop", "index": 1},
    {"type": "content_block_start", "index": 2, "content_block": TOOL_USE | {"input": {}}},
    {"type": "content_block_delta", "index": 2, "delta": {"type": "input_json_delta", "partial_json": ARGUMENTS}},
    {"type": "content_block_stop", "index": 2},
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}},
    {"type": "message_stop"},
)

GEMINI_PARTS = [
    {"text": "Hm.", "thought": True},
    {"functionCall": {"name": "weather", "args": {"city": "Oslo"}, "id": "c1"}, "thoughtSignature": SECRET},
]
GEMINI_STREAM = encode_events(
    {"candidates": [{"content": {"role": "model", "parts": GEMINI_PARTS}, "finishReason": "STOP"}]}
)

TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
COMPLETIONS_STREAM = encode_chunk(reasoning="Hm.") + encode_chunk("tool_calls", tool_calls=[TOOL_CALL | {"index": 0}])

RESPONSES_ITEMS = [REASONING, FUNCTION_CALL, {"type": "function_call_output", "call_id": "c1", "output": "rain"}]
FORMATS = {
    "up/thinker": (
        COMPLETIONS_STREAM,
        lambda body: body["messages"][1],
        {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [TOOL_CALL]},
    ),
    "responses/thinker": (RESPONSES_STREAM, lambda body: body["input"][1:], RESPONSES_ITEMS),
    "claude/thinker": (
        ANTHROPIC_STREAM,
        lambda body: body["messages"][1]["content"],
        [{"type": "thinking", "thinking": "Hm.", "signature": SECRET}, REDACTED, TOOL_USE],
    ),
    "gemini/gemini-3-pro": (GEMINI_STREAM, lambda body: body["contents"][1]["parts"], GEMINI_PARTS),
}
"""For each model: its stream, a function that extracts that reply from the next request, and the expected value."""


def build_tool_history(message):
    return [*HELLO_MESSAGES, message, {"role": "tool", "tool_call_id": "c1", "content": "rain"}]


@pytest.fixture
def envelope_message(gateway, upstream):
    """Return an assistant message with an envelope, as a client stores it."""
    upstream.queue_replies([RESPONSES_STREAM], [RESPONSES_STREAM])
    return gateway.create_completion(model="responses/thinker").choices[0].message.to_dict()


@pytest.mark.parametrize("method_name", ["create_completion", "stream_completion"])
@pytest.mark.parametrize("model", FORMATS)
def test_tool_round_trip_returns_native_reasoning_to_the_provider(gateway, upstream, model, method_name):
    stream, get_replayed_reply, expected = FORMATS[model]
    upstream.queue_replies([stream], [stream])
    (choice,) = getattr(gateway, method_name)(model=model, tools=[WEATHER_TOOL]).choices
    (tool_call,) = choice.message.tool_calls
    (detail,) = choice.message.reasoning_details
    assert (choice.finish_reason) == ("tool_calls")
    assert (choice.message.reasoning_content.strip()) == ("Hm.")
    assert (tool_call.id) == ("c1")
    assert (tool_call.function.name) == ("weather")
    assert (json.loads(tool_call.function.arguments)) == ({"city": "Oslo"})
    assert SECRET not in choice.to_json()
    assert b"Oslo" not in base64.urlsafe_b64decode(detail["data"].partition(".")[2])

    gateway.create_completion(build_tool_history(choice.message), model=model, tools=[WEATHER_TOOL])
    assert get_replayed_reply(upstream.requests[1]) == expected


@pytest.mark.parametrize("model", FORMATS)
def test_message_without_envelope_is_sent_without_reasoning(gateway, upstream, model):
    upstream.queue_replies([FORMATS[model][0]])
    gateway.create_completion(
        build_tool_history({"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [TOOL_CALL]}), model=model
    )
    request_json = json.dumps(upstream.requests[0])
    assert "Oslo" in request_json
    assert "rain" in request_json
    assert "Hm." not in request_json


def test_chatgpt_login_is_used_and_reasoning_is_replayed(cli, upstream):
    claims = {"https://api.openai.com/auth": {"chatgpt_account_id": "account-1"}}
    access = f"h.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.s"
    login = {"type": "oauth", "access": access, "refresh": "unused", "expires": int(time.time() + 86_400) * 1000}
    install_gateway(cli, **{"openai-codex": {"baseUrl": upstream.origin}})
    gateway = GatewayProcess(cli)
    cli.write(cli.agent_dir / "auth.json", {"openai-codex": login})
    model = next(
        listed_model.id for listed_model in gateway.client.models.list() if listed_model.owned_by == "openai-codex"
    )
    upstream.queue_replies([RESPONSES_STREAM], [RESPONSES_STREAM])
    message = gateway.stream_completion(model=model, reasoning_effort="xhigh").choices[0].message
    gateway.create_completion(build_tool_history(message), model=model)
    assert (upstream.paths[0]) == ("/codex/responses")
    assert (upstream.headers[0]["chatgpt-account-id"]) == ("account-1")
    assert (upstream.requests[0]["reasoning"]["effort"]) == ("xhigh")
    assert (upstream.requests[1]["input"][1:]) == (RESPONSES_ITEMS)


def test_non_openai_apis_receive_thinking_levels_and_budgets(gateway, upstream):
    upstream.queue_replies([ANTHROPIC_STREAM], [ANTHROPIC_STREAM], [GEMINI_STREAM])
    gateway.create_completion(model="claude/thinker", reasoning_effort="xhigh")
    gateway.create_completion(model="claude/thinker", reasoning_effort="none", temperature=0.5)
    gateway.create_completion(model="gemini/gemini-3-pro", tools=[WEATHER_TOOL], tool_choice="required")
    high_request, off_request, default_request = upstream.requests
    assert (high_request["thinking"]["budget_tokens"]) == (5000)
    assert (off_request["thinking"]) == ({"type": "disabled"})
    assert (off_request["temperature"]) == (0.5)
    assert default_request["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "LOW"
    assert default_request["toolConfig"] == {"functionCallingConfig": {"mode": "ANY"}}


def test_reply_without_native_data_has_no_envelope(gateway, upstream):
    upstream.queue_replies(say("Looking.") + call("weather"))
    assert "reasoning_details" not in gateway.create_completion().choices[0].message.to_dict()


def replace_character(data, index):
    return f"{data[:index]}{'B' if data[index] == 'A' else 'A'}{data[index + 1 :]}"


def test_modified_envelope_is_rejected(gateway, upstream, envelope_message):
    (detail,) = envelope_message["reasoning_details"]
    data = detail["data"]
    modified_envelopes = [
        replace_character(data, index) for index in (*range(0, len(data), 37), len(data) - 3, len(data) - 1)
    ]
    for invalid_data in (
        *modified_envelopes,
        data[:-4],
        data[4:],
        f"{data}AAAA",
        f"{data[:9]}!{data[9:]}",
        "pi1.",
        "ü",
        None,
    ):
        with pytest.raises(openai.BadRequestError) as raised:
            gateway.create_completion(
                build_tool_history(envelope_message | {"reasoning_details": [detail | {"data": invalid_data}]}),
                model="responses/thinker",
            )
        assert (raised.value.code) == ("invalid_reasoning_details")
        assert (raised.value.param) == ("messages[1].reasoning_details")
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("model", ["responses/other", "claude/thinker"])
def test_envelope_is_bound_to_its_model(gateway, envelope_message, model):
    with pytest.raises(openai.BadRequestError, match="another model"):
        gateway.create_completion(build_tool_history(envelope_message), model=model)


def test_identical_replies_have_distinct_envelopes(gateway, envelope_message):
    assert (
        gateway.create_completion(model="responses/thinker").choices[0].message.reasoning_details
        != envelope_message["reasoning_details"]
    )


def test_edited_message_overrides_its_envelope(gateway, upstream, envelope_message):
    envelope_message["tool_calls"][0]["function"]["arguments"] = '{"city": "Bergen"}'
    gateway.create_completion(build_tool_history(envelope_message), model="responses/thinker")
    request_json = json.dumps(upstream.requests[1])
    assert "Bergen" in request_json
    assert "Oslo" not in request_json
    assert "fc_1" not in request_json


def test_key_file_is_private_persistent_and_not_overwritten_if_invalid(cli, start_gateway, upstream):
    first_gateway = start_gateway()
    upstream.queue_replies([COMPLETIONS_STREAM])
    message = first_gateway.create_completion().choices[0].message
    first_gateway.stop()
    start_gateway("--provider", "up").create_completion(build_tool_history(message), model="m1")
    assert upstream.requests[1]["messages"][1]["reasoning"] == "Hm."
    key_path = cli.agent_dir / "gateway" / "envelope-key.json"
    assert key_path.stat().st_mode & 0o777 == 0o600
    key_path.write_text('{"version": 1, "key": "c2hvcnQ="}')
    assert str(key_path) in cli.expect_failure("serve", "--port", "0")
    assert "c2hvcnQ=" in key_path.read_text()
