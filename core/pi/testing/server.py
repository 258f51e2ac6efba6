"""A scripted Chat Completions server on loopback, for driving a real `pi` process. Standard library only."""

import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pi.testing.script import Reply, say


def encode_event_stream(reply: Reply, turn: int = 0) -> bytes:
    """Encode `reply` as server-sent events, with tool arguments in chunks of 16 characters."""

    def encode_chunk(delta: dict[str, Any], finish: str | None = None, **extra: Any) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        body = {"id": f"c{turn}", "object": "chat.completion.chunk", "model": "m1", "choices": [choice]}
        return f"data: {json.dumps(body | extra, ensure_ascii=False)}\n\n"

    events = [encode_chunk({"role": "assistant"})]
    if reply.thinking:
        events.append(encode_chunk({"reasoning_content": reply.thinking}))
    events += [encode_chunk({"content": text}) for text in reply.deltas]
    for index, (name, args) in enumerate(reply.calls):
        call_fields = {"index": index, "id": f"call_{turn}_{index}", "type": "function"}
        events.append(encode_chunk({"tool_calls": [call_fields | {"function": {"name": name, "arguments": ""}}]}))
        text = args if isinstance(args, str) else json.dumps(args)
        for offset in range(0, len(text), 16):
            events.append(
                encode_chunk({"tool_calls": [{"index": index, "function": {"arguments": text[offset : offset + 16]}}]})
            )
    if reply.ending in ("normal", "length"):
        tokens = reply.input_tokens or 100
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
        reason = "length" if reply.ending == "length" else "tool_calls" if reply.calls else "stop"
        events += [encode_chunk({}, reason, usage=usage), "data: [DONE]\n\n"]
    return "".join(events).encode()


class ScriptedServer(ThreadingHTTPServer):
    """A Chat Completions server on a free loopback port, for testing a real `pi` process. Use it in a `with` block.

    Args:
        *replies: The reply to each request in order, or a function that takes its JSON body and returns one. Later
            requests receive the text `done`.
    """

    daemon_threads = True
    """Handler threads do not delay the exit of the process."""
    request_queue_size = 256
    """The backlog of the listening socket."""

    def __init__(self, *replies: Reply | Callable[[dict[str, Any]], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies: list[Reply | Callable[[dict[str, Any]], Reply]] = list(replies)
        """The scripted replies, indexed by request number."""
        self.bodies: list[bytes] = []
        """The raw body of each request."""
        self.headers: list[dict[str, str]] = []
        """The headers of each request, with lowercase names."""
        self.request_times: list[float] = []
        """`time.perf_counter()` at each request."""
        self.hang_event: threading.Event = threading.Event()
        """Set once a reply that ends in `hang` has been sent."""
        self.closing: threading.Event = threading.Event()
        """Set when the server stops, which releases hanging replies."""
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def requests(self) -> list[dict[str, Any]]:
        """The parsed JSON body of each request."""
        return [json.loads(body) for body in self.bodies]

    @property
    def url(self) -> str:
        """The base URL."""
        return f"http://127.0.0.1:{self.server_port}/v1"

    def provider(self, **model: Any) -> dict[str, Any]:
        """Return a provider entry for `models.json` with the one model `m1`, whose other keys are `model`."""
        return {
            "baseUrl": self.url,
            "api": "openai-completions",
            "apiKey": "scripted",
            "models": [{"id": "m1"} | model],
        }

    def __exit__(self, *error: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore the error of `request` from `client_address`, because many tests disconnect or kill the client."""


class _Handler(BaseHTTPRequestHandler):
    """Records one request and sends its scripted reply."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedServer

    def do_POST(self) -> None:
        server = self.server
        request_body = self.rfile.read(int(self.headers["Content-Length"]))
        with server._lock:  # noqa: SLF001
            turn = len(server.bodies)
            server.request_times.append(time.perf_counter())
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            server.bodies.append(request_body)
        step = server.replies[turn] if turn < len(server.replies) else say("done")
        reply = step(json.loads(request_body)) if callable(step) else step
        is_success = reply.status == 200
        is_incomplete = reply.ending in ("cut", "hang")
        body = (
            encode_event_stream(reply, turn)
            if is_success
            else json.dumps({"error": {"message": "".join(reply.deltas)}}).encode()
        )
        self.send_response(reply.status)
        self.send_header("Content-Type", "text/event-stream" if is_success else "application/json")
        self.send_header("Content-Length", str(len(body) + is_incomplete))
        if reply.retry_after is not None:
            self.send_header("Retry-After", str(reply.retry_after))
        self.end_headers()
        self.wfile.write(body)
        if reply.ending == "hang":
            server.hang_event.set()
            server.closing.wait()
        self.close_connection = is_incomplete

    def log_message(self, *args: Any) -> None:
        pass
