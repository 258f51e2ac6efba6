"""A loopback mock of any vendor's API: scripted replies in each wire format, and fixed responses by path."""

import base64
import json
import threading
import time
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from pi.testing import Reply, say
from tests.providers.streams import STREAM_BUILDERS
from tests.support.loopback import LoopbackServer, QuietHandler

_APIS_BY_PATH_SUFFIX = {
    "/codex/responses": "openai-codex-responses",
    "/responses": "openai-responses",
    "/chat/completions": "openai-completions",
    "/v1/messages": "anthropic-messages",
    ":streamGenerateContent": "google-generative-ai",
}


class RecordedRequest(NamedTuple):
    """An HTTP request that the server received. Header names are lowercase."""

    target: str
    headers: dict
    content: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def api(self):
        return next((api for suffix, api in _APIS_BY_PATH_SUFFIX.items() if self.path.endswith(suffix)), None)

    @property
    def body(self):
        return json.loads(self.content)

    @property
    def fields(self):
        """The form fields, or the query parameters if the request has no body."""
        return dict(parse_qsl(self.content.decode() or urlsplit(self.target).query))


class ScriptedResponse(NamedTuple):
    """A scripted HTTP response."""

    content: object
    """Bytes, or data to send as JSON."""
    status: int = 200
    headers: tuple = ()


def build_error_response(status, message, /, **fields):
    return ScriptedResponse({"error": {"message": message, **fields}}, status)


class VendorServer(LoopbackServer):
    """Answers model requests from `script`, and other requests by their path.

    A step of `script` is a `Reply`, a scripted HTTP response, the bytes of a stream, or a function of the request.
    """

    def __init__(self, tls_context=None):
        super().__init__(_Handler, tls_context)
        self.url = self.origin
        self.script = []
        self.routes = {}
        self.requests = []
        self._lock = threading.Lock()

    @property
    def calls(self):
        """The requests to a model endpoint."""
        return [request for request in self.requests if request.api]

    def build_provider_config(self, api, **model):
        """Return a `models.json` provider entry for this server, with one model, `m`."""
        default_fields = {"id": "m", "reasoning": True, "input": ["text", "image"]}
        return {"api": api, "baseUrl": self.url, "apiKey": "key-0123456789abcdef", "models": [default_fields | model]}

    def build_response(self, request):
        with self._lock:
            turn = len(self.calls)
            self.requests.append(request)
            if request.api:
                step = self.script.pop(0) if self.script else say("done")
            else:
                step = self.routes.get(request.path, build_error_response(404, "no such page"))
        step = step(request) if callable(step) else step
        if isinstance(step, Reply):
            step = STREAM_BUILDERS[request.api](step, turn)
        if isinstance(step, ScriptedResponse):
            return step
        return ScriptedResponse(step, headers=[("Content-Type", "text/event-stream")] if request.api else ())


class _Handler(QuietHandler):
    """Passes every request to `VendorServer.build_response`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _handle_request(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        response = self.server.build_response(RecordedRequest(self.path, headers, body))
        is_binary = isinstance(response.content, bytes)
        content = response.content if is_binary else json.dumps(response.content).encode()
        self.send_response(response.status)
        default_headers = {"Content-Type": "application/octet-stream" if is_binary else "application/json"}
        for name, value in (default_headers | dict(response.headers) | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = _handle_request


def build_access_token(serial):
    claims = {"https://api.openai.com/auth": {"chatgpt_account_id": "account-1"}, "serial": serial}
    return f"header.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


def build_chatgpt_login(serial=0, lifetime_seconds=3600):
    tokens = {"access": build_access_token(serial), "refresh": f"refresh-token-number-{serial}"}
    return {
        "type": "oauth",
        **tokens,
        "expires": int((time.time() + lifetime_seconds) * 1000),
        "accountId": "account-1",
    }


def write_provider_config(pi, logins=None, **providers):
    """Write `models.json` and `auth.json`, for the `pi` or the `cli` fixture."""
    pi.write(pi.agent_dir / "models.json", json.dumps({"providers": providers}))
    if logins is not None:
        pi.write(pi.agent_dir / "auth.json", json.dumps(logins))


def read_stored_logins(pi):
    return json.loads((pi.agent_dir / "auth.json").read_text())


async def open_vendor_session(pi, vendor, api, model=None, **options):
    """Open a session with the model `vendor/m`, which uses the wire format `api`."""
    if "codex" in api:
        pi.use("codex")
    write_provider_config(pi, vendor=vendor.build_provider_config(api, **model or {}))
    return await pi.open(model="vendor/m", **options)


def serve_ollama(vendor, context_window=16_384):
    loaded_models = []
    capabilities = {"qwen3:8b": ["completion", "tools", "vision"], "nomic:latest": ["embedding"]}
    vendor.routes |= {
        "/api/tags": ScriptedResponse({"models": [{"name": name} for name in capabilities]}),
        "/api/show": lambda request: ScriptedResponse({"capabilities": capabilities[request.body["model"]]}),
        "/api/ps": lambda _: ScriptedResponse(
            {"models": [{"name": name, "context_length": context_window} for name in loaded_models]}
        ),
        "/api/generate": lambda request: (
            loaded_models.append(request.body["model"]) or ScriptedResponse({"done": True})
        ),
    }
