"""A loopback MCP server that is also its own OAuth authorization server, and validates requests as a real one does."""

import base64
import hashlib
import json
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.loopback import LoopbackServer, QuietHandler


class ProtectedServer(LoopbackServer):
    """Holds the OAuth state and records the requests that tests assert on."""

    def __init__(self):
        super().__init__(_Handler)
        self.url = f"{self.origin}/mcp"
        self.resource = self.url
        self.issuer = f"{self.origin}/authority"
        self.accepted_token = None
        self.required_scope = "read"
        self.issued_count = 0
        self.session_id = 0
        self.authorization_params = {}
        self.registrations = []
        self.grants = []
        self.authorizations = []


class _Handler(QuietHandler):
    """Serves the metadata, registration, authorization, token and MCP endpoints."""

    def send_json(self, status, body=None, **headers):
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Type": "application/json", "Content_Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        server = self.server
        url = urlsplit(self.path)
        if url.path == "/about":
            self.send_json(200, {"resource": server.resource, "authorization_servers": [f"{server.origin}/authority"]})
        elif url.path == "/.well-known/oauth-authorization-server/authority":
            endpoints = {
                f"{name}_endpoint": f"{server.origin}/{name}" for name in ("authorization", "token", "registration")
            }
            self.send_json(200, {"issuer": f"{server.origin}/authority", **endpoints})
        elif url.path == "/authorization":
            server.authorization_params = authorization_params = dict(parse_qsl(url.query))
            redirect_params = {"code": "the-code", "state": authorization_params["state"], "iss": server.issuer}
            self.send_json(302, Location=f"{authorization_params['redirect_uri']}?{urlencode(redirect_params)}")
        else:
            self.send_json(405 if url.path == "/mcp" else 404)

    def do_DELETE(self):
        self.send_json(200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.server.registrations.append(json.loads(body))
            self.send_json(201, {"client_id": "registered"})
        elif self.path == "/token":
            self.issue_tokens(dict(parse_qsl(body)))
        else:
            self.handle_mcp_request(json.loads(body))

    def issue_tokens(self, form):
        server = self.server
        server.grants.append(form | {"basic": self.headers["Authorization"]})
        code_challenge = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        is_code_valid = (
            form.get("code") == "the-code"
            and code_challenge.decode().rstrip("=") == server.authorization_params["code_challenge"]
        )
        if form["resource"] != server.url or not (
            is_code_valid or form.get("refresh_token") == f"refresh-{server.issued_count}"
        ):
            return self.send_json(400, {"error": "invalid_grant"})
        server.issued_count += 1
        server.accepted_token = f"access-token-{server.issued_count}"
        self.send_json(
            200,
            {
                "access_token": server.accepted_token,
                "refresh_token": f"refresh-{server.issued_count}",
                "expires_in": 3600,
            },
        )

    def handle_mcp_request(self, request):
        server = self.server
        authorization = self.headers["Authorization"]
        server.authorizations.append(authorization)
        challenge = f'Bearer resource_metadata="{server.origin}/about", scope="{server.required_scope}"'
        if authorization != f"Bearer {server.accepted_token}":
            return self.send_json(401, WWW_Authenticate=challenge)
        if (
            request["method"] == "tools/call"
            and server.required_scope not in server.authorization_params.get("scope", "read").split()
        ):
            return self.send_json(403, WWW_Authenticate=f'{challenge}, error="insufficient_scope"')
        if self.headers["Mcp-Session-Id"] not in (None, str(server.session_id)):
            return self.send_json(404)
        if "id" not in request:
            return self.send_json(202)
        server_info = {"name": "protected", "version": "1"}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server_info},
            "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
            "tools/call": {
                "content": [{"type": "text", "text": authorization}],
                "structuredContent": {"id": 7, "admin": False},
            },
        }[request["method"]]
        self.send_json(200, {"jsonrpc": "2.0", "id": request["id"], "result": result}, Mcp_Session_Id=server.session_id)
