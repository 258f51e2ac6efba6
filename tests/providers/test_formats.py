"""Request encoding, stream parsing and error handling in each wire format."""

import json
import re

import pytest

from pi import Text, Thinking, ToolSchema, UserMessage
from pi.testing import Reply, call, say
from tests.providers.streams import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    build_gemini_stream,
    build_messages_stream,
    build_responses_stream,
    build_signature,
    encode_sse,
)
from tests.providers.validation import assert_valid
from tests.providers.vendor import ScriptedResponse, build_error_response, open_vendor_session, write_provider_config

KEY = "key-0123456789abcdef"
PRICES = {"cost": {"input": 2, "output": 10, "cacheRead": 0.5, "cacheWrite": 2.5}}
COST = (INPUT_TOKENS * 2 + OUTPUT_TOKENS * 10 + CACHED_TOKENS * 0.5) / 1e6


async def test_key_is_sent_in_header_and_cost_accumulates(pi, vendor, api):
    session = await open_vendor_session(pi, vendor, api, PRICES)
    vendor.script += [call("bash", command="true")]
    await session.prompt("go")
    header = {"anthropic-messages": "x-api-key", "google-generative-ai": "x-goog-api-key"}.get(api, "authorization")
    assert vendor.calls[0].headers[header].removeprefix("Bearer ") == KEY
    assert KEY not in vendor.calls[0].target
    assert session.usage.cost.total == pytest.approx(2 * COST)


async def test_consecutive_requests_share_byte_prefix(pi, vendor, api):
    session = await open_vendor_session(pi, vendor, api)
    vendor.script += [say("a", thinking="b") + call("bash", command="true")] * 2
    await session.prompt("go")
    previous_body, next_body = (
        request.content.replace(b',"cache_control":{"type":"ephemeral"}', b"").decode() for request in vendor.calls[1:]
    )
    conversation, _ = re.split(r'\],"(?:max_\w+|generationConfig|reasoning)"', previous_body)
    assert next_body.startswith(conversation)


@pytest.mark.parametrize(
    "error_response",
    [
        say("half", ending="cut"),
        ScriptedResponse(b"<html><body><h1>Bad gateway</h1></body></html>", 502, [("Content-Type", "text/html")]),
        b"",
        b"data: {oops\n\n",
        build_error_response(429, "Rate limit reached")._replace(headers=[("Retry-After", "0")]),
        encode_sse([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]),
    ],
    ids=["cut", "html", "empty", "garbled", "rate limit", "error event"],
)
async def test_transient_error_is_retried_with_identical_request(pi, vendor, api, error_response):
    session = await open_vendor_session(pi, vendor, api)
    vendor.script += [error_response]
    assert (await session.prompt("go")).text == "done"
    assert [request.content for request in vendor.calls] == [vendor.calls[0].content] * 2


@pytest.mark.parametrize(
    ("error_response", "hint"),
    [
        (build_error_response(429, "You exceeded your quota.", code="insufficient_quota"), "or use another model"),
        (build_error_response(400, "Your credit balance is too low. Go to Plans & Billing."), "or use another model"),
        (build_error_response(401, f"The key {KEY} is wrong."), "`providers.vendor.apiKey`"),
        (build_error_response(400, "API key not valid.", status="INVALID_ARGUMENT"), "`providers.vendor.apiKey`"),
        (ScriptedResponse(b"<p>Sign in to the wifi</p>", headers=[("Content-Type", "text/html")]), "check `baseUrl`"),
    ],
)
async def test_permanent_error_is_not_retried_and_includes_hint(pi, vendor, api, error_response, hint):
    session = await open_vendor_session(pi, vendor, api)
    vendor.script += [error_response]
    assert hint in (await session.prompt("go")).error_message
    assert len(vendor.calls) == 1
    assert KEY not in session.path.read_text()


async def test_rejected_key_reruns_key_command(pi, vendor):
    token = pi.write("token", "first")
    write_provider_config(pi, vendor=vendor.build_provider_config("openai-completions") | {"apiKey": f"!cat '{token}'"})
    session = await pi.open(model="vendor/m")
    await session.prompt("go")
    token.write_text("second")
    vendor.script += [
        say("cached"),
        build_error_response(401, "Expired."),
        say("renewed"),
        build_error_response(401, "Revoked."),
    ]
    assert [(await session.prompt("go")).text for _ in range(3)] == ["cached", "renewed", ""]
    assert [request.headers["authorization"].split()[1] for request in vendor.calls] == ["first"] * 3 + ["second"] * 2


@pytest.mark.parametrize(
    ("quota_periods", "kind"), [(["Minute"], "transient"), (["Minute", "Day"], "quota"), ([], "quota")]
)
async def test_gemini_classifies_only_per_minute_quota_as_transient(pi, vendor, quota_periods, kind):
    pi.configure(retry={"enabled": False})
    session = await open_vendor_session(pi, vendor, "google-generative-ai")
    violations = [{"quotaId": f"GenerateContentInputTokensPerModelPer{period}-FreeTier"} for period in quota_periods]
    details = [{"violations": violations}, {"links": []}, {"retryDelay": "26s"}]
    vendor.script += [
        build_error_response(429, "You exceeded your current quota. Check your billing details.", details=details)
    ]
    await session.prompt("go")
    assert session.failure.kind == kind
    assert session.failure.retry_after == (26 if kind == "transient" else None)


@pytest.mark.parametrize(
    ("context_window", "word_count", "expected_limit"), [(8192, 1, None), (32_768, 1, 16_384), (32_768, 15_000, None)]
)
async def test_completions_omits_output_limit_that_exceeds_context_window(
    pi, vendor, context_window, word_count, expected_limit
):
    session = await open_vendor_session(pi, vendor, "openai-completions", {"contextWindow": context_window})
    await session.get_context("test").complete("word " * word_count)
    assert vendor.calls[0].body.get("max_completion_tokens") == expected_limit


@pytest.mark.parametrize("api", ["openai-completions", "openai-responses", "anthropic-messages"])
async def test_malformed_arguments_return_error_result(pi, vendor, api):
    session = await open_vendor_session(pi, vendor, api)
    vendor.script += [Reply(calls=[("bash", '{"command": "touch made')])]
    assert (await session.prompt("go")).text == "done"
    assert pi.results[0].is_error
    assert not (pi.project / "made").exists()


@pytest.mark.parametrize("call_id", ["functions.bash:0", "call_0", "call_" + "x" * 80])
async def test_call_ids_are_kept_for_same_model_and_made_unique_for_another(pi, vendor, call_id):
    write_provider_config(
        pi,
        source=vendor.build_provider_config("openai-completions"),
        other=vendor.build_provider_config("anthropic-messages"),
    )
    delta = {"tool_calls": [{"id": call_id, "function": {"name": "bash", "arguments": '{"command": "true"}'}}]}
    vendor.script += [
        encode_sse([{"choices": [{"delta": delta, "finish_reason": "tool_calls"}]}], include_names=False)
    ] * 3
    session = await pi.open(model="source/m")
    await session.prompt("go")
    assert re.findall(r'id":"(.*?)"', json.dumps(vendor.calls[-1].body["messages"], separators=",:")) == [call_id] * 6
    await session.set_model("other/m")
    await session.prompt("more")
    assert_valid(vendor.calls[-1])
    blocks = [block for message in vendor.calls[-1].body["messages"] for block in message["content"]]
    assert len({block["id"] for block in blocks if block["type"] == "tool_use"}) == 3


async def test_output_limit_sets_length_stop_reason(pi, vendor, api):
    session = await open_vendor_session(pi, vendor, api)
    vendor.script += [say("so far", ending="length")]
    reply = await session.prompt("go")
    assert reply.text == "so far"
    assert reply.stop_reason == "length"


async def test_messages_context_window_stop_reason_compacts_regardless_of_usage(pi, vendor):
    session = await open_vendor_session(pi, vendor, "anthropic-messages")
    await session.prompt("old " * 500)
    vendor.script += [
        build_messages_stream(say("half"), reason="model_context_window_exceeded"),
        say("notes"),
        say("whole"),
    ]
    assert (await session.prompt("go")).text == "whole"


async def test_reply_that_alone_fills_context_window_is_kept(pi, vendor):
    session = await open_vendor_session(pi, vendor, "openai-responses", {"contextWindow": 8000, "maxTokens": 16_000})
    vendor.script += [
        build_responses_stream(say("long", ending="length"), usage={"input_tokens": 1000, "output_tokens": 6500})
    ]
    assert (await session.prompt("go")).stop_reason == "length"
    assert len(vendor.calls) == 1


async def test_thinking_only_reply_is_retried(pi, vendor, api):
    session = await open_vendor_session(pi, vendor, api)
    vendor.script += [Reply(thinking="hmm"), say("answer")]
    assert (await session.prompt("go")).text == "answer"
    assert_valid(vendor.calls[-1])


async def test_lone_surrogates_are_replaced_in_request(pi, vendor, api):
    session = await open_vendor_session(pi, vendor, api)
    tools = [ToolSchema("t", "c\udc80", {"type": "object"})]
    await session.get_context("test").complete([UserMessage("a\ud83d")], system="b\udcff", tools=tools)
    assert all(f"{letter}\ufffd" in vendor.calls[0].content.decode() for letter in "abc")


@pytest.mark.parametrize(
    ("api", "stream", "reason"),
    [
        ("anthropic-messages", build_messages_stream(say("No"), reason="refusal"), "refusal"),
        ("google-generative-ai", build_gemini_stream(say("No"), reason="SAFETY"), "SAFETY"),
        (
            "openai-responses",
            build_responses_stream(say("No", ending="length"), incomplete_details={"reason": "filter"}),
            "filter",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_refusal_is_error_and_records_cost(pi, vendor, api, stream, reason):
    session = await open_vendor_session(pi, vendor, api, PRICES)
    vendor.script += [stream]
    assert reason in (await session.prompt("go")).error_message
    assert session.usage.cost.total == pytest.approx(COST)


async def test_responses_completed_item_replaces_its_deltas(pi, vendor):
    session = await open_vendor_session(pi, vendor, "openai-responses")
    item = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "ls", "arguments": ""}
    delta = {"type": "response.function_call_arguments.delta", "delta": '{"wrong'}
    text = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "never streamed"}]}
    vendor.script += [
        build_responses_stream(Reply(), items=[(text, [], text), (item, [delta], item | {"arguments": '{"a":1}'})])
    ]
    reply = await session.get_context("test").complete("go")
    assert reply.text == "never streamed"
    assert reply.calls[0].id == "c1|fc_1"
    assert reply.calls[0].arguments == {"a": 1}


async def test_responses_replays_items_unchanged(pi, vendor):
    session = await open_vendor_session(pi, vendor, "openai-responses", thinking="low")
    vendor.script += [say("a", thinking="b") + call("bash", command="echo hi")]
    await session.prompt("go")
    body = vendor.calls[1].body
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert body["store"] is False
    assert body["include"] == ["reasoning.encrypted_content"]
    assert body["prompt_cache_key"] == session.id
    prompt_item, _, reasoning_item, message_item, call_item, result = body["input"]
    summary = [{"type": "summary_text", "text": "b"}]
    assert reasoning_item == {
        "type": "reasoning",
        "id": "rs_0",
        "summary": summary,
        "encrypted_content": build_signature(0),
    }
    assert prompt_item["role"] == "developer"
    assert message_item["id"] == "msg_0"
    assert message_item["phase"] == "commentary"
    assert call_item["id"][:6] == "fc_0_0"
    assert result == {"type": "function_call_output", "call_id": "call_0_0", "output": "hi\n"}


async def test_responses_omits_reasoning_without_encrypted_content(pi, vendor):
    session = await open_vendor_session(pi, vendor, "openai-responses")
    stream = build_responses_stream(say("a", thinking="b") + call("bash", command="true"))
    vendor.script += [stream.replace(f'"{build_signature(0)}"'.encode(), b"null")]
    await session.prompt("go")
    assert [(item.get("type"), "id" in item) for item in vendor.calls[1].body["input"][2:4]] == [
        ("message", False),
        ("function_call", False),
    ]


@pytest.mark.parametrize(
    ("model_id", "tier", "multiplier"), [("m", "flex", 0.5), ("m", "priority", 2), ("gpt-5.5", "priority", 2.5)]
)
async def test_responses_prices_reported_service_tier(pi, vendor, model_id, tier, multiplier):
    write_provider_config(pi, vendor=vendor.build_provider_config("openai-responses", id=model_id, **PRICES))
    vendor.script += [build_responses_stream(say("a"), service_tier=tier)]
    session = await pi.open(model=f"vendor/{model_id}")
    assert (await session.prompt("go")).usage.cost.total == pytest.approx(COST * multiplier)


async def test_messages_sets_cache_breakpoints_and_replays_thinking_in_order(pi, vendor):
    session = await open_vendor_session(
        pi, vendor, "anthropic-messages", {"samplingParams": {"temperature": 0}}, thinking="low"
    )
    vendor.script += [say(" ", thinking="b") + call("bash", command="true") + call("bash", command="false")]
    await session.prompt("go")
    body = vendor.calls[1].body
    headers = vendor.calls[1].headers
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 2048, "display": "summarized"}
    assert headers["anthropic-beta"] == "interleaved-thinking-2025-05-14"
    assert headers["anthropic-version"] == "2023-06-01"
    assert "temperature" not in body
    _, reply, results = (message["content"] for message in body["messages"])
    assert reply[:2] == [
        {"type": "thinking", "thinking": "b", "signature": build_signature(0)},
        {"type": "redacted_thinking", "data": "hidden-0"},
    ]
    assert [block["type"] for block in reply[2:]] == ["tool_use"] * 2
    assert [block["is_error"] for block in results] == [False, True]
    assert [block["cache_control"] for block in (body["system"][0], body["tools"][-1], results[-1])] == [
        {"type": "ephemeral"}
    ] * 3


async def test_messages_supports_adaptive_thinking_and_long_cache(pi, vendor, monkeypatch):
    monkeypatch.setenv("PI_CACHE_RETENTION", "long")
    write_provider_config(pi, anthropic={"baseUrl": vendor.url, "apiKey": "k"})
    cache_creation = {"ephemeral_1h_input_tokens": 600, "ephemeral_5m_input_tokens": 400}
    vendor.script += [build_messages_stream(say("a"), cache_creation_input_tokens=1000, cache_creation=cache_creation)]
    reply = await (await pi.open(model="claude-opus-4-6:max")).prompt("go")
    body = vendor.calls[0].body
    assert body["thinking"]["type"] == "adaptive"
    assert body["output_config"] == {"effort": "max"}
    assert body["system"][0]["cache_control"]["ttl"] == "1h"
    assert reply.usage.cost.cache_write == pytest.approx((600 * 10 + 400 * 6.25) / 1e6)


async def test_gemini_replays_signature_on_separate_empty_part(pi, vendor):
    session = await open_vendor_session(pi, vendor, "google-generative-ai", thinking="low")
    vendor.script += [Reply(["a", "b"], thinking="c")]
    reply = await session.prompt("go")
    assert reply.text == "ab"
    assert reply.content == [Thinking("c"), Text("ab"), Text("", build_signature(0))]
    await session.prompt("more")
    body = vendor.calls[1].body
    assert vendor.calls[1].target == "/models/m:streamGenerateContent?alt=sse"
    assert body["contents"][1]["parts"][1:] == [{"text": "ab"}, {"text": "", "thoughtSignature": build_signature(0)}]
    assert body["generationConfig"]["thinkingConfig"] == {"includeThoughts": True, "thinkingLevel": "LOW"}


async def test_gemini_2_request_has_budget_and_no_call_ids_or_const(pi, vendor):
    write_provider_config(pi, google={"baseUrl": vendor.url, "apiKey": "k"})
    session = await pi.open(model="gemini-2.5-flash:medium")
    vendor.script += [call("bash", command="true")]
    await session.prompt("go")
    body = vendor.calls[1].body
    assert body["generationConfig"]["thinkingConfig"] == {"includeThoughts": True, "thinkingBudget": 8192}
    assert body["contents"][2]["parts"][0]["functionResponse"].keys() == {"name", "response"}
    schema = {"properties": {"const": {"anyOf": [{"const": 1}], "default": {"const": 2}}}}
    await session.get_context("test").complete("go", tools=[ToolSchema("t", "", schema)])
    assert vendor.calls[2].body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"] == {
        "properties": {"const": {"anyOf": [{"enum": [1]}], "default": {"const": 2}}}
    }


async def test_openrouter_replays_merged_reasoning_and_uses_billed_cost(pi, vendor):
    model = {"id": "anthropic/claude", "reasoning": True} | PRICES
    write_provider_config(pi, openrouter={"baseUrl": vendor.url, "apiKey": "k", "models": [model]})
    text = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    encrypted_detail = {"type": "reasoning.encrypted", "index": 1, "data": "xyz"}
    deltas = [
        {"reasoning": fragment, "reasoning_details": [text | {"text": fragment}]} for fragment in ("One ", "two.")
    ]
    deltas += [{"reasoning_details": [text | {"signature": "sig"}, encrypted_detail]}, {"content": "Yes."}]
    final_chunk = {
        "choices": [{"finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 3, "cost": 0.5},
    }
    vendor.script += [
        encode_sse([*({"choices": [{"delta": delta}]} for delta in deltas), final_chunk], include_names=False)
    ]
    session = await pi.open(model="openrouter/anthropic/claude")
    reply = await session.prompt("go")
    details = [text | {"text": "One two.", "signature": "sig"}, encrypted_detail]
    assert reply.content[0].thinking == "One two."
    assert json.loads(reply.content[0].thinking_signature) == details
    assert reply.usage.cost.total == 0.5
    assert reply.usage.cost.input + reply.usage.cost.output == pytest.approx(0.5)
    await session.set_thinking("off")
    await session.prompt("more")
    body = vendor.calls[1].body
    assert body["messages"][2] == {"role": "assistant", "content": "Yes.", "reasoning_details": details}
    assert body["reasoning"] == {"effort": "none"}
    assert "cache_control" in body["messages"][-1]["content"][-1]


@pytest.mark.parametrize(
    ("level", "expected"),
    [("low", {"on": True, "effort": "low", "budget": 2048, "fixed": 1}), ("off", {"on": False, "fixed": 1})],
)
async def test_chat_template_kwargs_expand_thinking_variables(pi, vendor, level, expected):
    template_kwargs = {"on": {"$var": "thinking.enabled"}, "budget": {"$var": "thinking.budget"}, "fixed": 1}
    template_kwargs["effort"] = {"$var": "thinking.effort", "omitWhenOff": True}
    model = {"compat": {"thinkingFormat": "chat-template", "chatTemplateKwargs": template_kwargs}}
    await (await open_vendor_session(pi, vendor, "openai-completions", model, thinking=level)).prompt("go")
    assert vendor.calls[0].body["chat_template_kwargs"] == expected


async def test_deepseek_request_has_reasoning_content_on_other_models_replies(pi, vendor):
    write_provider_config(pi, deepseek={"baseUrl": vendor.url, "apiKey": "k"})
    await pi.open(model="scripted/m1")
    await pi.run("go", "earlier")
    await pi.session.set_model("deepseek/deepseek-v4-pro:high")
    await pi.run("more")
    body = vendor.calls[0].body
    assert body["messages"][2] == {"role": "assistant", "content": "earlier", "reasoning_content": ""}
    assert body["thinking"] == {"type": "enabled"}
    assert "max_tokens" in body
    assert "store" not in body
