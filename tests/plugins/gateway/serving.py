"""A `pi serve` process, and a mock upstream provider whose responses tests control byte by byte."""

import json
import select
import threading

import httpx
import openai

from pi.testing import Reply, say
from pi.testing.server import encode_event_stream
from tests.support.loopback import LoopbackServer, QuietHandler

HELLO_MESSAGES = [{"role": "user", "content": "hello"}]
WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}
UPSTREAM_API_KEY = "upstream-key-0123456789"
HANG = object()
"""A reply step that sends nothing and blocks until the gateway disconnects."""


def encode_events(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def encode_chunk(finish_reason=None, usage=None, **delta):
    return encode_events({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}], "usage": usage})


class UpstreamServer(LoopbackServer):
    """A mock provider. A reply is a `pi.testing.Reply`, or an iterable of bytes, `HANG` and events to wait for."""

    def __init__(self):
        self.reset()
        super().__init__(_Handler)

    def reset(self):
        self.replies = []
        self.requests = []
        self.headers = []
        self.paths = []
        self.hang_started = threading.Event()
        self.disconnected = threading.Event()

    def queue_replies(self, *replies):
        self.replies += replies

    def build_provider_config(self, *models, api="openai-completions", **fields):
        return {"baseUrl": self.origin, "api": api, "apiKey": UPSTREAM_API_KEY, "models": list(models)} | fields

    def handle_error(self, request, client_address):
        self.disconnected.set()


class _Handler(QuietHandler):
    """Records each request and sends the next queued reply."""

    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.headers.append(self.headers)
        server.paths.append(self.path)
        reply = server.replies.pop(0) if server.replies else say("done")
        status = reply.status if isinstance(reply, Reply) else 200
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if status == 200 else "application/json")
        if status != 200 and reply.retry_after:
            self.send_header("Retry-After", str(reply.retry_after))
        self.end_headers()
        if isinstance(reply, Reply):
            error_body = json.dumps({"error": {"message": "".join(reply.deltas)}}).encode()
            reply = [encode_event_stream(reply) if status == 200 else error_body]
        for step in reply:
            if step is HANG:
                server.hang_started.set()
                if select.select([self.connection], [], [], 60)[0]:
                    server.disconnected.set()
            elif isinstance(step, threading.Event):
                assert step.wait(60)
            else:
                self.wfile.write(step)


def install_gateway(cli, **providers):
    cli.write(cli.agent_dir / "plugins.toml", "[plugins]\ngateway = true\npermissions = false\nrewind = false\n")
    cli.write(cli.agent_dir / "models.json", {"providers": providers})


class GatewayProcess:
    """A running `pi serve`, with an OpenAI `client` and a plain `http` client for it."""

    def __init__(self, cli, *arguments, **options):
        self.cli = cli
        self.process = cli.start("--offline", "serve", "--port", "0", *arguments, **options)
        line = self.process.stdout.readline().decode()
        assert line.startswith("Serving on "), self.process.stderr.read().decode()
        self.url = line.split()[-1]
        self.http = cli.enter_context(httpx.Client(base_url=self.url.removesuffix("/v1"), trust_env=False, timeout=60))
        transport = openai.DefaultHttpxClient(trust_env=False)
        self.client = cli.enter_context(
            openai.OpenAI(base_url=self.url, api_key="placeholder", max_retries=0, http_client=transport)
        )

    def create_completion(self, messages=HELLO_MESSAGES, model="up/m1", **options):
        return self.client.chat.completions.create(model=model, messages=messages, **options)

    def stream_completion(self, messages=HELLO_MESSAGES, model="up/m1", **options):
        """Stream a completion and return it as accumulated by the client's streaming helper."""
        with self.client.chat.completions.stream(model=model, messages=messages, **options) as stream:
            return stream.get_final_completion()

    def post(self, headers=None, **fields):
        return self.http.post(
            "/v1/chat/completions", json={"model": "up/m1", "messages": HELLO_MESSAGES} | fields, headers=headers
        )

    def stop(self):
        """Terminate the process and return its stderr."""
        self.process.terminate()
        return self.process.communicate(timeout=60)[1].decode()
