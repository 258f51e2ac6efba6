"""Provider failures, slow and disconnecting clients, and shutdown."""

import itertools
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from pi.testing import fail, say
from pi.utils import encode_json
from tests.plugins.gateway.serving import HANG, HELLO_MESSAGES, UPSTREAM_API_KEY, encode_chunk, encode_events
from tests.support.waiting import wait_until


def send_raw_request(gateway, **fields):
    """Send a request and return its socket without reading the response."""
    body = encode_json({"model": "up/m1", "messages": HELLO_MESSAGES} | fields)
    request_head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection = socket.create_connection(("127.0.0.1", gateway.http.base_url.port))
    connection.sendall(f"{request_head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("reply", "status", "code", "should_retry"),
    [
        (fail(401, f"Bad key {UPSTREAM_API_KEY}"), 401, "upstream_authentication_error", "false"),
        (fail(404, "No such model at https://me:hunter2@localhost/"), 404, "upstream_error", "false"),
        (fail(400, "maximum context length is 8"), 400, "context_length_exceeded", "false"),
        (fail(429, "insufficient_quota"), 429, "insufficient_quota", "false"),
        (fail(503, "Overloaded"), 503, "upstream_unavailable", "true"),
        (fail(302), 502, "upstream_error", "false"),
        ([], 502, "upstream_unavailable", "true"),
    ],
)
def test_early_failure_keeps_its_status_and_redacts_credentials(
    gateway, upstream, stream, reply, status, code, should_retry
):
    upstream.queue_replies(reply)
    with pytest.raises(openai.APIStatusError) as raised:
        gateway.create_completion(stream=stream)
    error = raised.value
    response = error.response
    assert (error.status_code) == (status)
    assert (error.code) == (code)
    assert (response.headers["x-should-retry"]) == (should_retry)
    assert error.body.keys() == {"message", "type", "param", "code"}
    assert UPSTREAM_API_KEY not in response.text
    assert "hunter2" not in response.text
    assert len(upstream.requests) == 1


def test_client_retries_only_transient_errors(gateway, upstream):
    create = gateway.client.with_options(max_retries=1).chat.completions.create
    upstream.queue_replies(fail(503), say("back"), fail(429, "insufficient_quota"))
    assert create(model="up/m1", messages=HELLO_MESSAGES).choices[0].message.content == "back"
    with pytest.raises(openai.RateLimitError):
        create(model="up/m1", messages=HELLO_MESSAGES)
    assert len(upstream.requests) == 3


def test_retry_after_header_is_forwarded(gateway, upstream):
    upstream.queue_replies(fail(429, "Slow down", retry_after=7))
    assert gateway.post().headers["retry-after"] == "7"


def test_missing_credentials_error_names_the_variable(gateway, upstream):
    with pytest.raises(openai.AuthenticationError, match="UNSET_KEY"):
        gateway.create_completion(model="keyless/m1")
    assert not upstream.requests


@pytest.mark.parametrize(
    ("final_bytes", "expected_error"),
    [(b"", "cut off"), (encode_events({"error": {"message": f"Oops {UPSTREAM_API_KEY}"}}), "Oops")],
)
def test_mid_stream_failure_is_raised_by_the_client(gateway, upstream, final_bytes, expected_error):
    upstream.queue_replies(*[[encode_chunk(content="half"), final_bytes]] * 2)
    with gateway.create_completion(stream=True) as stream:
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "half"]
        with pytest.raises(openai.APIError, match=expected_error) as raised:
            next(stream)
    assert UPSTREAM_API_KEY not in str(raised.value.body)
    assert gateway.post().status_code == 502


def test_closing_a_stream_cancels_the_provider(gateway, upstream):
    upstream.queue_replies([encode_chunk(content="a"), HANG])
    with gateway.create_completion(stream=True) as stream:
        next(stream)
    assert upstream.disconnected.wait(60)
    assert gateway.create_completion().choices[0].message.content == "done"


@pytest.mark.parametrize("stream", [True, False])
def test_disconnect_before_the_first_event_cancels_the_provider(gateway, upstream, stream):
    upstream.queue_replies([HANG])
    with send_raw_request(gateway, stream=stream):
        assert upstream.hang_started.wait(60)
    assert upstream.disconnected.wait(60)


def fill_buffers(gateway, upstream):
    """Start a stream that is never read. Return its socket and the sent chunk numbers once the provider blocks."""
    sent_chunks = []

    def generate_chunks():
        for count in itertools.count():
            sent_chunks.append(count)
            yield encode_chunk(content="x" * 10_000)

    def has_stopped():
        previous_count = len(sent_chunks)
        gateway.http.get("/healthz")
        time.sleep(0.2)
        return len(sent_chunks) == previous_count > 0

    upstream.queue_replies(generate_chunks())
    connection = send_raw_request(gateway, stream=True)
    wait_until(has_stopped)
    return connection, sent_chunks


def test_slow_client_applies_backpressure_to_the_provider(gateway, upstream):
    connection, sent_chunks = fill_buffers(gateway, upstream)
    with connection:
        assert not upstream.disconnected.is_set()  # without backpressure, the reply would exceed its size limit
        blocked_count = len(sent_chunks)
        wait_until(lambda: connection.recv(2**20) and len(sent_chunks) > blocked_count)
    assert upstream.disconnected.wait(60)


def test_slow_client_does_not_block_shutdown(start_gateway, upstream):
    gateway = start_gateway()
    with fill_buffers(gateway, upstream)[0]:
        assert "ERROR" not in gateway.stop()
    assert upstream.disconnected.wait(60)


def test_request_above_max_concurrent_gets_429(cli, start_gateway, upstream):
    cli.configure(gateway={"maxConcurrent": 1})
    gateway = start_gateway()
    upstream.queue_replies([HANG])
    with send_raw_request(gateway):
        assert upstream.hang_started.wait(60)
        with pytest.raises(openai.RateLimitError, match="maxConcurrent"):
            gateway.create_completion()
    wait_until(lambda: gateway.post().is_success)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_shutdown_cancels_the_provider_and_sends_errors_to_clients(start_gateway, upstream, signal_number):
    gateway = start_gateway()
    upstream.queue_replies([encode_chunk(content="a"), HANG], [HANG])
    with gateway.create_completion(stream=True) as stream, ThreadPoolExecutor() as pool:
        pending_response = pool.submit(gateway.post)
        wait_until(lambda: len(upstream.requests) == 2)
        gateway.process.send_signal(signal_number)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert pending_response.result().status_code == 503
    assert upstream.disconnected.wait(60)
    assert b"Traceback" not in gateway.process.communicate(timeout=60)[1]
    assert gateway.process.returncode == 128 + signal_number
