"""Requests that are rejected before any provider call, and start-up errors."""

import openai
import pytest

from tests.plugins.gateway.serving import HELLO_MESSAGES, WEATHER_TOOL

CHAT_PATH = "/v1/chat/completions"
JSON_HEADERS = {"content-type": "application/json"}
IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOL_CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
PAGE_ORIGIN = "http://localhost:3000"


@pytest.fixture
def get_request_error(gateway, upstream):
    """Return a function that sends a request with the given client options and returns its error."""

    def send_rejected_request(**options):
        with pytest.raises(openai.APIStatusError) as raised:
            gateway.create_completion(**options)
        assert not upstream.requests
        assert not [name for name in raised.value.response.headers if name.startswith("access-control")]
        return raised.value

    return send_rejected_request


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"model": "m1"}, "model"),
        ({"model": "up/"}, "model"),
        ({"n": 2}, "n"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}, "response_format"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"stop": ["\n"]}, "stop"),
        ({"logprobs": True}, "logprobs"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": "hot"}, "temperature"),
        ({"model": "claude/thinker", "reasoning_effort": "ultra"}, "reasoning_effort"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [WEATHER_TOOL], "tool_choice": {"type": "function", "function": {"name": "f"}}}, "tool_choice"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "wizard", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": [IMAGE_PART]}]}, "messages[0].content[0].type"),
        (
            {"messages": [*HELLO_MESSAGES, {"role": "tool", "tool_call_id": "c", "content": "x"}]},
            "messages[1].tool_call_id",
        ),
        ({"messages": [{"role": "assistant", "tool_calls": [TOOL_CALL, TOOL_CALL]}]}, "messages[0].tool_calls"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [TOOL_CALL | {"id": None}]}]},
            "messages[0].tool_calls[0].id",
        ),
    ],
)
def test_invalid_request_error_names_the_field(get_request_error, options, param):
    error = get_request_error(**options)
    assert (error.status_code) == (400)
    assert (error.type) == ("invalid_request_error")
    assert (error.param) == (param)


@pytest.mark.parametrize("model", ["nobody/m1", "UP/m1", "u/m1"])
def test_provider_name_must_match_exactly(get_request_error, model):
    error = get_request_error(model=model)
    assert (error.status_code) == (400)
    assert (error.code) == ("model_resolution_error")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Host": "localhost.example.test:8081"},
        {"Host": "127.0.0.1.example.test"},
        {"Host": "localhost:80@example.test"},
        {"Host": "127.0.0.2"},
        {"Origin": PAGE_ORIGIN},
        {"Origin": "null"},
        {"Origin": ""},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-origin"},
    ],
)
def test_foreign_host_or_origin_gets_403(gateway, get_request_error, headers):
    assert get_request_error(extra_headers=headers).status_code == 403
    for method, path in [("GET", "/v1/models"), ("GET", "/healthz"), ("OPTIONS", CHAT_PATH)]:
        assert gateway.http.request(method, path, headers=headers).status_code == 403


@pytest.mark.parametrize("headers", [{"Host": "LocalHost:1"}, {"Host": "[::1]:8081"}, {"Sec-Fetch-Site": "none"}])
def test_loopback_request_needs_no_token(gateway, headers):
    assert gateway.post(headers).is_success
    assert gateway.http.get("/healthz", headers=headers).json() == {"status": "ok"}


@pytest.mark.parametrize(
    "content_type", ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"]
)
def test_content_type_must_be_json(gateway, get_request_error, content_type):
    assert get_request_error(extra_headers={"Content-Type": content_type}).status_code == 415
    assert gateway.post({"Content-Type": "Application/JSON; charset=utf-8"}).is_success


def test_body_is_limited_to_16_megabytes(gateway, get_request_error):
    def build_messages(size):
        return [{"role": "user", "content": "x" * size}]

    assert get_request_error(messages=build_messages(16 * 2**20)).status_code == 413
    chunked_body = (b" " * 2**20 for _ in range(17))
    assert gateway.http.post(CHAT_PATH, content=chunked_body, headers=JSON_HEADERS).status_code == 413
    assert gateway.create_completion(build_messages(16 * 2**20 - 100)).choices[0].message.content == "done"


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"{}", b"\xff", b'{"x":' + b"[" * 100_000], ids=lambda body: body[:8]
)
def test_malformed_body_gets_400_and_later_requests_succeed(gateway, body):
    response = gateway.http.post(CHAT_PATH, content=body, headers=JSON_HEADERS)
    assert (response.status_code) == (400)
    assert (response.json()["error"]["code"]) == ("invalid_value")
    assert gateway.post().is_success


def test_unknown_route_or_method_is_rejected(gateway):
    with pytest.raises(openai.NotFoundError, match=CHAT_PATH):
        gateway.client.responses.create(model="up/m1", input="hello")
    assert gateway.http.get(CHAT_PATH).status_code == 405


def test_token_is_required_and_allowed_origin_passes_cors(cli, start_gateway, upstream):
    cli.configure(gateway={"allowedOrigins": ["HTTP://Localhost:3000/"]})
    gateway = start_gateway("--token-env", "GATE", env={"GATE": "sesame\n"})
    with pytest.raises(openai.AuthenticationError):
        gateway.create_completion()
    for value in ("Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame", b"Bearer s\xe9same"):
        assert gateway.post({"Authorization": value}).status_code == 401
    assert [gateway.http.get(path).status_code for path in ("/v1/models", "/v1/other", "/healthz")] == [401, 401, 200]
    bearer_headers = {"Authorization": "bearer sesame"}
    assert gateway.post(bearer_headers | {"Origin": "http://localhost:3001"}).status_code == 403
    assert not upstream.requests

    page_headers = {"Origin": PAGE_ORIGIN, "Sec-Fetch-Site": "cross-site"}
    preflight_headers = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for response in (
        gateway.http.options(CHAT_PATH, headers=page_headers | preflight_headers),
        gateway.post(bearer_headers | page_headers),
    ):
        assert (response.status_code) == (200)
        assert (response.headers["access-control-allow-origin"]) == (PAGE_ORIGIN)
    assert gateway.post(bearer_headers | {"Host": "gateway.example.test"}).is_success
    assert "sesame" not in "".join(map(str, upstream.headers))


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", "::"], "needs a token"),
        (["--token-env", "UNSET"], "unset or empty"),
        (["--token-env", "BLANK"], "unset or empty"),
        (["--provider", "othr"], "Did you mean other?"),
    ],
)
def test_invalid_arguments_fail_startup(cli, start_gateway, arguments, expected_error):
    assert expected_error in cli.expect_failure("serve", "--port", "0", *arguments, env={"BLANK": " "})


def test_port_in_use_and_wildcard_origin_fail_startup(cli, start_gateway, upstream):
    assert "Address already in use" in cli.expect_failure("serve", "--port", upstream.server_port)
    cli.configure(gateway={"allowedOrigins": ["*"]})
    assert "List exact origins" in cli.expect_failure("serve", "--port", "0")
