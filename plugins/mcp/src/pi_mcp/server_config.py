"""The schema of a server entry in `mcp.json`, and the settings that apply to all servers."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from pi import Options, PiError
from pi.utils import convert_data, normalize_keys

Exposure = Literal["direct", "deferred", "codemode", "codemode-deferred", "hidden"]
Prefix = Literal["server", "short", "none", "mcp"]
DirectTools = bool | list[str] | Literal["search"]
Minutes = Annotated[float, Meta(ge=0)]


class McpSettings(Options, frozen=True):
    """The `[mcp]` settings table, and the `settings` object of an `mcp.json`."""

    tool_prefix: Prefix = "server"
    direct_tools: bool | Literal["search"] = False
    idle_timeout: Minutes = 10
    request_timeout_ms: Annotated[float, Meta(ge=0)] = 60_000
    disable_proxy_tool: bool = False


class OAuth(Options, frozen=True):
    """The `oauth` object of a server entry."""

    client_id: str | None = None
    client_secret: str | None = None
    client_name: str = "pi"
    scope: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    callback_url: str | None = None
    auth_server_metadata_url: str | None = None


class ProviderAuth(Options, frozen=True):
    """Authentication with the API key of a model provider."""

    provider: str


class ServerConfig(Options, frozen=True):
    """One validated entry of `mcpServers`."""

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    description: str = ""
    enabled: bool = True

    command: str | None = None
    args: tuple[str | int | float, ...] = ()
    env: dict[str, str | int | float | bool] = field(default_factory=dict)
    inherit_env: bool = True
    cwd: str = "."

    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    bearer_token: str | None = None
    bearer_token_env: str | None = None
    auth: Literal["oauth", "bearer"] | bool | ProviderAuth = True
    oauth: OAuth | bool = True

    protocol: Literal["auto", "legacy", "2026-07-28"] = "auto"
    lifecycle: Literal["lazy", "eager", "keep-alive", "lazy-keep-alive"] = "lazy"
    timeout: Annotated[float, Meta(gt=0)] = 60
    idle_timeout: Minutes = 10

    exposure: Exposure | None = None
    tool_exposure: dict[str, Exposure] = field(default_factory=dict)
    direct_tools: DirectTools = False
    include_tools: tuple[str, ...] = ()
    exclude_tools: tuple[str, ...] = ()
    tool_prefix: Prefix = "server"

    @property
    def uses_oauth(self) -> bool:
        has_authorization_header = any(name.lower() == "authorization" for name in self.headers)
        has_other_credentials = (
            self.bearer_token or self.bearer_token_env or has_authorization_header or self.auth not in (True, "oauth")
        )
        return bool(self.url) and self.oauth is not False and not has_other_credentials

    @property
    def can_have_direct_tools(self) -> bool:
        exposures = (self.exposure, *self.tool_exposure.values())
        return "direct" in exposures or (bool(self.direct_tools) and self.direct_tools != "search")


def normalize_dialect(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Rename pi-mcp-adapter's keys in `fields` to Pi's, so that entries in either dialect can be merged."""
    normalized = normalize_keys({key: value for key, value in fields.items() if value is not None}, ServerConfig)
    if isinstance(normalized.get("disabled"), bool):
        normalized["enabled"] = not normalized.pop("disabled") and normalized.get("enabled", True)
    if isinstance(normalized.get("requestTimeoutMs"), int | float):
        timeout_ms = normalized.pop("requestTimeoutMs")
        if timeout_ms > 0:
            normalized.setdefault("timeout", timeout_ms / 1000)
    if "protocolVersion" in normalized:
        normalized.setdefault("protocol", normalized.pop("protocolVersion"))
    oauth = normalized.get("oauth")
    if isinstance(oauth, dict):
        normalized["oauth"] = {"callbackUrl" if key == "redirectUri" else key: value for key, value in oauth.items()}
    return normalized


def find_unsupported_keys(fields: Mapping[str, Any]) -> list[str]:
    oauth_fields = fields["oauth"] if isinstance(fields.get("oauth"), dict) else ()
    unknown_keys = [key for key in fields if key not in ServerConfig.__struct_encode_fields__]
    return unknown_keys + [f"oauth.{key}" for key in oauth_fields if key not in OAuth.__struct_encode_fields__]


def parse_server_config(name: str, fields: Mapping[str, Any], settings: McpSettings, source: object) -> ServerConfig:
    defaults = {
        "toolPrefix": "mcp" if fields.get("exposure") or fields.get("toolExposure") else settings.tool_prefix,
        "directTools": False if fields.get("exposure") else settings.direct_tools,
        "idleTimeout": settings.idle_timeout,
        "timeout": settings.request_timeout_ms / 1000 or 60,
    }
    server_config = convert_data({**defaults, **fields}, ServerConfig, source=source, key=f"mcpServers.{name}")
    if not re.fullmatch(r"[^:\x00-\x1f]+", name):  # effects have the form `server:tool`
        raise PiError(f"{source}: Invalid server name {name!r}. Use letters, digits, _ and -.")
    if bool(server_config.command) == bool(server_config.url):
        raise PiError(f"{source}: `mcpServers.{name}` needs either `command` or `url`.")
    if server_config.type and (server_config.type == "stdio") != bool(server_config.command):
        raise PiError(
            f"{source}: `mcpServers.{name}.type` is {server_config.type}, which conflicts with its other keys."
        )
    return server_config
