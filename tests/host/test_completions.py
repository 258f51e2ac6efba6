"""The Chat Completions wire format, from bytes to messages and back."""

import asyncio
import json
import os
from itertools import pairwise
from pathlib import Path

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pi import Http, Model, Request, UserMessage
from pi.builtin import openai_completions
from pi.model.client import Models
from pi.testing import Reply, call, fail, say
from pi.testing.server import encode_event_stream

MODEL = Model("wire", api="openai-completions", base_url="http://127.0.0.1:1/v1")


def parse_response(chunks, status=200, content_type="text/event-stream"):
    """Return the message parsed from an HTTP response whose body arrives as `chunks`."""

    async def stream_body():
        for chunk in chunks:
            yield chunk

    transport = httpx.MockTransport(
        lambda _: httpx.Response(status, headers={"content-type": content_type}, content=stream_body())
    )
    models = Models(Path(os.devnull), Http())
    models.http.get_transport = lambda url: transport
    models.register_providers(openai_completions.pi_providers())
    return asyncio.run(models.stream(Request(model=MODEL, messages=[UserMessage("go")]))).message


def encode_events(*deltas, finish="stop", **final_chunk):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [
        {"choices": [{"finish_reason": finish}]},
        final_chunk,
    ]
    return [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks]


_TEXT_STRATEGY = st.text('a é😀\n\r\u2028"\\:', min_size=1, max_size=12)


@settings(max_examples=120)
@given(
    st.lists(_TEXT_STRATEGY, min_size=1, max_size=4),
    _TEXT_STRATEGY,
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.data(),
)
def test_chunk_boundaries_do_not_affect_the_message(deltas, argument, line_end, data):
    reply = Reply(deltas, [("a", {"x": argument}), ("b", {})], thinking=argument)
    body = (b": comment\n\n" + encode_event_stream(reply)).replace(b"\n", line_end)
    chunk_size = data.draw(st.integers(1, len(body)))
    offsets = sorted(
        {*data.draw(st.lists(st.integers(0, len(body)), max_size=20)), *range(0, len(body), chunk_size), len(body)}
    )

    message = parse_response([body[start:end] for start, end in pairwise(offsets)])
    assert message.text == "".join(deltas)
    assert message.content[0].thinking == argument
    assert [(tool_call.name, tool_call.arguments) for tool_call in message.calls] == reply.calls
    assert message.stop_reason == "toolUse"
    assert message.usage.total_tokens == 110


@pytest.mark.parametrize("index_field", [{"index": 0}, {}])
def test_new_id_starts_a_new_tool_call(index_field):
    def build_call_delta(arguments, **call_fields):
        return {
            "tool_calls": [
                index_field | call_fields | {"function": {"name": call_fields.get("id"), "arguments": arguments}}
            ]
        }

    message = parse_response(
        encode_events(build_call_delta('{"n":', id="a"), build_call_delta("1}"), build_call_delta('{"n":2}', id="b"))
    )
    assert [(tool_call.name, tool_call.arguments) for tool_call in message.calls] == [("a", {"n": 1}), ("b", {"n": 2})]


def test_trailing_usage_is_parsed_and_input_excludes_cached_tokens():
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}}
    message = parse_response(encode_events({"content": "\ud83d"}, {"content": "\ude00"}, choices=[], usage=usage))
    assert message.text == "😀"
    assert message.usage.input == 40
    assert message.usage.cache_read == 60


@pytest.mark.parametrize(
    ("chunks", "options", "expected_error"),
    [
        (encode_events({"content": "x"})[:1], {}, "cut off"),
        (encode_events(), {}, "empty reply"),
        (encode_events({"content": "x"}, finish="content_filter"), {}, "content_filter"),
        ([b'data: {"error": {"message": "no capacity"}}\n\n'], {}, "no capacity"),
        ([b"data: {oops\n\n"], {}, "bad event"),
        ([b"<h1>Bad gateway</h1>"], {"status": 502, "content_type": "text/html"}, "502: Bad gateway"),
        ([b"<p>Sign in to the wifi</p>"], {"content_type": "text/html"}, "check `baseUrl`"),
    ],
)
def test_invalid_response_reports_the_cause(chunks, options, expected_error):
    assert expected_error in parse_response(chunks, **options).error_message


def test_request_body_has_expected_fields_and_stable_prefix(cli):
    server = cli.serve_model(say("a", thinking="hmm") + call("bash", command="echo hi"), reasoning=True)
    cli.expect_success("-ne", "--thinking", "high", "-p", "go")
    body = server.requests[1]
    assert {key: body[key] for key in ("model", "stream", "store", "reasoning_effort", "max_completion_tokens")} == {
        "model": "m1",
        "stream": True,
        "store": False,
        "reasoning_effort": "high",
        "max_completion_tokens": 16384,
    }
    assistant, result = body["messages"][2:]
    assert assistant["content"] == "a"
    assert assistant["reasoning_content"] == "hmm"
    assert result == {"role": "tool", "tool_call_id": assistant["tool_calls"][0]["id"], "content": "hi\n"}
    assert server.bodies[1].startswith(server.bodies[0].partition(b'],"max_completion_tokens"')[0])
    assert len(server.bodies[0]) < 4000


def test_compat_settings_change_the_request_fields(cli):
    compat = {"supportsStore": False, "maxTokensField": "max_tokens", "thinkingFormat": "qwen"}
    server = cli.serve_model(reasoning=True, compat=compat, samplingParams={"top_k": 3})
    cli.expect_success("-ne", "-nt", "-p", "go")
    assert set(server.requests[0]) - {"model", "stream", "messages", "stream_options"} == {
        "max_tokens",
        "enable_thinking",
        "top_k",
    }


def test_rejected_api_key_is_redacted_and_its_source_is_reported(cli):
    cli.serve_model(fail(401, "Incorrect key: sk-0123456789abcdefghij"))
    stderr = cli.expect_failure("-ne", "--model", "m1", "--api-key", "sk-0123456789abcdefghij", "-p", "go")
    assert "--api-key" in stderr
    assert "0123456789" not in stderr + cli.session_files[0].read_text()


def configure_llama(cli, url, **model):
    models = [{"id": "tiny", "contextWindow": 2048, "maxTokens": 200} | model]
    provider = {"api": "openai-completions", "baseUrl": f"{url}/v1", "models": models}
    cli.write(cli.agent_dir / "models.json", {"providers": {"llama": provider}})


def test_llama_server_streams_resumes_and_reports_overflow(cli, llama):
    configure_llama(cli, llama, contextWindow=128_000)
    flags = ("-ne", "-nt", "--system-prompt", "Answer in one short sentence.")
    records = cli.expect_success(*flags, "--mode", "json", "What is the capital of France?").records
    deltas = [
        record["assistantMessageEvent"].get("delta", "") for record in records if record["type"] == "message_update"
    ]
    assert "Paris" in "".join(deltas)
    assert len(deltas) > 3
    first_usage = records[-2]["messages"][-1]["usage"]
    second_reply = cli.expect_success(*flags, "-c", "--mode", "json", "And of Italy?").records[-2]["messages"][-1]
    assert second_reply["usage"]["input"] + second_reply["usage"]["cacheRead"] > first_usage["totalTokens"]
    assert len(cli.session_files) == 1
    assert "does not fit the model's context window" in cli.expect_failure(*flags, "-p", "many words " * 3000)


def test_llama_server_accepts_the_tool_schemas(cli, llama):
    configure_llama(cli, llama, maxTokens=8)
    reply = cli.run("-ne", "--mode", "json", "Say hello.").records[-2]["messages"][2]
    assert reply["stopReason"] in ("stop", "length", "toolUse"), reply
