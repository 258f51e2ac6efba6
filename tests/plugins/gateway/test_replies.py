"""Plain and streamed replies, as the official client reads them."""

import json
import threading

import pytest

from pi.testing import Reply, call, say
from tests.plugins.gateway.serving import (
    HELLO_MESSAGES,
    UPSTREAM_API_KEY,
    WEATHER_TOOL,
    GatewayProcess,
    encode_chunk,
    install_gateway,
)


def test_non_streaming_reply_has_content_reasoning_and_usage(gateway, upstream):
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
    upstream.queue_replies(
        [
            encode_chunk(reasoning_content="Hm."),
            encode_chunk(content="Grüß "),
            encode_chunk("stop", usage, content="dich"),
        ]
    )
    reply = gateway.create_completion()
    (choice,) = reply.choices
    assert (reply.object) == ("chat.completion")
    assert (reply.model) == ("up/m1")
    assert (choice.index) == (0)
    assert (choice.finish_reason) == ("stop")
    assert (choice.message.content) == ("Grüß dich")
    assert (choice.message.reasoning_content) == ("Hm.")
    assert (reply.usage.prompt_tokens) == (100)
    assert (reply.usage.completion_tokens) == (7)
    assert (reply.usage.total_tokens) == (107)
    assert [headers["authorization"] for headers in upstream.headers] == [f"Bearer {UPSTREAM_API_KEY}"]


@pytest.mark.parametrize("include_usage", [True, False])
def test_stream_has_role_deltas_envelope_finish_usage_and_done_in_order(gateway, upstream, include_usage):
    upstream.queue_replies(Reply(["a", "b"], thinking="t"))
    response = gateway.post(stream=True, stream_options={"include_usage": include_usage})
    *lines, done_event, trailing_text = response.text.split("\n\n")
    assert response.headers["content-type"].startswith("text/event-stream")
    assert (done_event) == ("data: [DONE]")
    assert (trailing_text) == ("")
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines]
    assert {(chunk["id"], chunk["object"]) for chunk in chunks} == {(chunks[0]["id"], "chat.completion.chunk")}
    if include_usage:
        usage_chunk = chunks.pop()
        assert (usage_chunk["choices"]) == ([])
        assert (usage_chunk["usage"]["total_tokens"]) == (110)
    *deltas, envelope, final_delta = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert deltas == [
        {"role": "assistant", "content": ""},
        {"reasoning_content": "t"},
        {"content": "a"},
        {"content": "b"},
    ]
    assert [(detail["type"], detail["index"]) for detail in envelope["reasoning_details"]] == [
        ("reasoning.encrypted", 0)
    ]
    assert final_delta == {}
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * 5 + ["stop"]


def test_text_is_forwarded_without_buffering(gateway, upstream):
    first_chunk_received = threading.Event()
    upstream.queue_replies(
        [encode_chunk(content="first"), first_chunk_received, encode_chunk("length", content="second")]
    )
    with gateway.create_completion(stream=True) as stream:
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "first"]
        first_chunk_received.set()
        assert [(chunk.choices[0].delta.content, chunk.choices[0].finish_reason) for chunk in stream] == [
            ("second", None),
            (None, "length"),
        ]


def test_tool_call_deltas_are_indexed_from_zero_and_named_once(gateway, upstream):
    upstream.queue_replies(say("Looking.", thinking="t") + call("weather", city="Llanfairpwllgwyngyll") + call("now"))
    parts = [
        part
        for chunk in gateway.create_completion(stream=True, tools=[WEATHER_TOOL])
        for part in chunk.choices[0].delta.tool_calls or ()
    ]
    first_parts = [part.to_dict() for part in parts if part.id]
    assert first_parts == [
        {"index": index, "id": f"call_0_{index}", "type": "function", "function": {"name": name, "arguments": ""}}
        for index, name in enumerate(["weather", "now"])
    ]
    assert all(part.to_dict().keys() == {"index", "function"} for part in parts if not part.id)
    assert json.loads("".join(part.function.arguments for part in parts if part.index == 0)) == {
        "city": "Llanfairpwllgwyngyll"
    }


@pytest.mark.parametrize("method_name", ["create_completion", "stream_completion"])
def test_tool_calls_with_late_names_and_missing_or_malformed_arguments(gateway, upstream, method_name):
    def encode_call_chunk(index, id=None, **function):
        return encode_chunk(tool_calls=[{"index": index, "id": id, "function": function}])

    late_name_chunks = [encode_call_chunk(0, "a", arguments='{"x"'), encode_call_chunk(0, name="late", arguments=":1}")]
    upstream.queue_replies(
        [
            *late_name_chunks,
            encode_call_chunk(1, "b", name="bare"),
            encode_call_chunk(2, "c", name="broken", arguments="{x"),
            encode_chunk("tool_calls"),
        ]
    )
    (choice,) = getattr(gateway, method_name)().choices
    assert choice.finish_reason == "tool_calls"
    assert [(tool_call.function.name, tool_call.function.arguments) for tool_call in choice.message.tool_calls] == [
        ("late", '{"x":1}'),
        ("bare", "{}"),
        ("broken", "{x"),
    ]
    results = [{"role": "tool", "tool_call_id": call_id, "content": "r"} for call_id in "abc"]
    assert gateway.create_completion([*HELLO_MESSAGES, choice.message, *results]).choices[0].message.content == "done"


def test_every_role_and_content_form_is_forwarded(gateway, upstream):
    tool_call = {
        "id": "c1",
        "type": "function",
        "index": 0,
        "function": {"name": "weather", "arguments": '{"city":"Oslo"}'},
    }
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [{"type": "text", "text": "Be kind."}]},
        {"role": "user", "name": "ann", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": None, "refusal": None, "parsed": None, "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "rain"}]},
    ]
    null_fields = dict.fromkeys(("n", "stream", "stop", "response_format", "reasoning_effort", "stream_options"))
    options = {"temperature": 0, "max_tokens": 9, "max_completion_tokens": 50, "user": "ann"}
    choice = {"type": "function", "function": {"name": "weather"}}
    assert (
        gateway.post(messages=messages, tools=[WEATHER_TOOL], tool_choice=choice, **options, **null_fields).status_code
        == 200
    )
    (upstream_request,) = upstream.requests
    del tool_call["index"]
    assert upstream_request["messages"] == [
        {"role": "system", "content": "Be brief.\n\nBe kind."},
        {"role": "user", "content": "a\nb"},
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "c1", "content": "rain"},
    ]
    assert (upstream_request["tools"]) == ([WEATHER_TOOL])
    assert (upstream_request["tool_choice"]) == (choice)
    assert (upstream_request["temperature"]) == (0)
    assert (upstream_request["max_completion_tokens"]) == (50)


def test_gateway_executes_no_tool(gateway, upstream):
    upstream.queue_replies(call("write", path="made.txt", content="x"))
    assert gateway.create_completion().choices[0].message.tool_calls[0].function.name == "write"
    assert len(upstream.requests) == 1
    assert "tools" not in upstream.requests[0]
    assert not list(gateway.cli.project.iterdir())
    assert not gateway.cli.session_files


@pytest.mark.parametrize(
    ("model", "effort", "expected_effort"),
    [
        ("thinker", "minimal", "minimal"),
        ("thinker", "none", "none"),
        ("thinker", "ultra", "ultra"),
        ("unlisted", "xhigh", "xhigh"),
        ("thinker", None, "low"),
        ("m1", None, None),
    ],
)
def test_reasoning_effort_is_forwarded_and_defaults_to_settings(gateway, upstream, model, effort, expected_effort):
    gateway.create_completion(model=f"up/{model}", reasoning_effort=effort)
    assert upstream.requests[0].get("reasoning_effort") == expected_effort


def test_only_models_with_credentials_are_listed(gateway):
    models_by_id = {model.id: model for model in gateway.client.models.list()}
    assert {"up/m1", "up/org/model:high", "claude/thinker"} <= models_by_id.keys()
    assert "keyless/m1" not in models_by_id
    assert (models_by_id["up/m1"].object) == ("model")
    assert (models_by_id["up/m1"].owned_by) == ("up")


@pytest.mark.parametrize("model_id", ["org/model:high", "m", "M1", "m1:high", "new/model"])
def test_model_id_is_split_at_the_first_slash_and_sent_unchanged(gateway, upstream, model_id):
    assert gateway.create_completion(model=f"up/{model_id}").model == f"up/{model_id}"
    assert upstream.requests[0]["model"] == model_id


def test_unlisted_model_uses_the_requested_output_limit(gateway, upstream):
    gateway.create_completion(model="up/new", max_tokens=100_000)
    assert upstream.requests[0]["max_completion_tokens"] == 100_000


def test_single_provider_model_ids_have_no_prefix(start_gateway, upstream):
    gateway = start_gateway("--provider", "up")
    assert [model.id for model in gateway.client.models.list()] == ["m1"]
    for model in ("m1", "other/m2"):
        gateway.create_completion(model=model)
    assert [request["model"] for request in upstream.requests] == ["m1", "other/m2"]


def test_changed_models_and_logins_apply_without_restart(cli, start_gateway, upstream):
    gateway = start_gateway()
    cli.write(cli.agent_dir / "models.json", "{broken")
    assert "models.json is not valid" in gateway.post().json()["error"]["message"]
    install_gateway(cli, late=upstream.build_provider_config({"id": "m3"}))
    cli.write(cli.agent_dir / "auth.json", {"late": {"type": "api_key", "key": "a-new-key"}})
    gateway.create_completion(model="late/m3")
    assert upstream.headers[0]["authorization"] == "Bearer a-new-key"
    assert [model.id for model in gateway.client.models.list()] == ["late/m3"]


def test_client_can_start_only_listed_local_models(cli):
    start_log = cli.root / "started"
    listed_file = cli.write("own.gguf", "")
    unlisted_file = cli.write("other.gguf", "")
    script = f'#!/bin/sh\nif [ "$1" = --cache-list ]; then echo "1. have/it:Q4"; else echo "$2" >> {start_log}; fi\n'
    program = cli.write("llama", script)
    program.chmod(0o755)
    cli.configure(local={"command": str(program)})
    install_gateway(cli, local={"models": [{"id": str(listed_file)}]})
    gateway = GatewayProcess(cli)
    for model_id in ("owner/repo", "have/it:Q8", "have", unlisted_file, "/missing.gguf"):
        response = gateway.post(model=f"local/{model_id}")
        assert (response.status_code) == (400)
        assert "only the local models" in response.json()["error"]["message"]
    for model_id in ("have/it:Q4", listed_file):
        gateway.post(model=f"local/{model_id}")
    assert start_log.read_text().splitlines() == ["have/it:Q4", str(listed_file)]


def test_custom_provider_named_local_accepts_any_model_id(cli, upstream):
    install_gateway(cli, local=upstream.build_provider_config({"id": "m1"}))
    GatewayProcess(cli).create_completion(model="local/owner/repo")
    assert upstream.requests[0]["model"] == "owner/repo"


def test_real_llama_server_responds_through_the_gateway(cli, llama):
    install_gateway(cli, llama={"baseUrl": f"{llama}/v1", "api": "openai-completions", "models": [{"id": "tiny"}]})
    gateway = GatewayProcess(cli)
    options = {"model": "llama/tiny", "max_tokens": 8, "temperature": 0}
    completion = gateway.create_completion(**options)
    *chunks, usage_chunk = gateway.create_completion(stream=True, stream_options={"include_usage": True}, **options)
    assert completion.choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == completion.choices[0].message.content
    assert 0 < usage_chunk.usage.completion_tokens <= 8
    assert usage_chunk.usage.prompt_tokens == completion.usage.prompt_tokens > 0
    overflow_response = gateway.post(model="llama/tiny", messages=[{"role": "user", "content": "word " * 5000}])
    assert (overflow_response.status_code) == (400)
    assert (overflow_response.json()["error"]["code"]) == ("context_length_exceeded")
