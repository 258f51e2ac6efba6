"""Storage and refresh of a server's OAuth tokens."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from pi import Context, LoginFile, ModelError, PiError, request_tokens
from pi_mcp.interpolation import ValueResolver, expand_variables
from pi_mcp.server_config import ServerConfig

FORMAT_VERSION = 1


def get_login_file(agent_dir: Path) -> LoginFile:
    return LoginFile(agent_dir / "mcp-logins.json")


def get_login_secrets(login: Mapping[str, Any]) -> list[str]:
    return [login[key] for key in ("access", "refresh", "clientSecret") if login.get(key)]


def parse_challenge_parameter(challenge: str, name: str) -> str:
    """Return the parameter `name` of the `WWW-Authenticate` header `challenge`, or an empty string."""
    match = re.search(rf'\b{name}=(?:"([^"]*)"|([^\s,]+))', challenge)
    if not match:
        return ""
    return match[1] or match[2] or ""


def require_secure_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")):
        return url
    raise PiError(f"credentials go only over HTTPS, and {parts.scheme}://{parts.hostname} does not use it.")


class TokenStore:
    """The stored login of one server. It is keyed by name and URL, so a changed URL receives no credentials."""

    def __init__(self, ctx: Context, name: str, server_config: ServerConfig, resolver: ValueResolver) -> None:
        self._ctx = ctx
        self._resolver = resolver
        self._file = get_login_file(ctx.agent_dir)
        self._key = f"{name} {expand_variables(server_config.url or '', strict=False)}"

    def read_login(self) -> dict[str, Any]:
        login = self._file.read().get(self._key)
        return login if isinstance(login, dict) else {}

    async def save_login(self, login: Mapping[str, Any] | None) -> None:
        await self._file.set_login(self._key, login and {**login, "version": FORMAT_VERSION})

    async def request_scope(self, scope: str) -> None:
        """Add `scope` to the scopes that the next login requests."""
        login = self.read_login()
        await self.save_login(login | {"scope": " ".join(dict.fromkeys(f"{login.get('scope', '')} {scope}".split()))})

    async def get_access_token(self, rejected: str | None = None) -> str | None:
        try:
            login = await self._file.get_valid_login(self._key, self._refresh_tokens, rejected_token=rejected) or {}
        except ModelError as error:
            if error.kind != "auth":
                raise
            return None  # the server's 401 response then triggers a new login
        self._resolver.add_secrets(*get_login_secrets(login))
        return login.get("access")

    async def _refresh_tokens(self, login: dict[str, Any]) -> dict[str, Any]:
        return await self.exchange_grant(login, {"grant_type": "refresh_token", "refresh_token": login["refresh"]})

    async def exchange_grant(self, client: Mapping[str, Any], grant: Mapping[str, str]) -> dict[str, Any]:
        """Exchange `grant` for tokens, authenticating as the OAuth client that `client` describes."""
        form = {**grant, "resource": client["resource"]}
        headers = {}
        secret = client.get("clientSecret")
        if secret and client["clientAuth"] == "client_secret_basic":
            credentials = f"{quote(client['clientId'], safe='')}:{quote(secret, safe='')}"
            headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
        else:
            form["client_id"] = client["clientId"]
            if secret:
                form["client_secret"] = secret
        return await request_tokens(self._ctx.models.http, client["tokenUrl"], form, headers)
