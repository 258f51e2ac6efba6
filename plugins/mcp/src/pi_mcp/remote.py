"""The streamable HTTP and SSE transports."""

import contextlib
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from pi import Context, PiError, __version__
from pi_mcp.errors import LoginRequiredError
from pi_mcp.interpolation import ValueResolver, expand_variables
from pi_mcp.server_config import ProviderAuth, ServerConfig
from pi_mcp.stdio import MAX_MESSAGE_BYTES
from pi_mcp.token_store import TokenStore, parse_challenge_parameter, require_secure_url


class HttpTransport(httpx2.Auth):
    """Opens the SDK's streams over HTTP, and authenticates each request."""

    def __init__(self, ctx: Context, name: str, server_config: ServerConfig, resolver: ValueResolver) -> None:
        self._ctx = ctx
        self._name = name
        self._config = server_config
        self._resolver = resolver
        self._token_store = TokenStore(ctx, name, server_config, resolver)
        self._last_status_code = 200

    def add_diagnostics(self, error_message: str) -> str:
        if self._last_status_code < 400:
            return error_message
        return f"{error_message} The last HTTP status was {self._last_status_code}."

    @contextlib.asynccontextmanager
    async def open(self, on_failure: Callable[[PiError], None]) -> AsyncIterator[Any]:
        """Yield the SDK's read and write streams. `on_failure` is called when the server rejects the credentials."""
        self._on_failure = on_failure
        url = expand_variables(self._config.url or "")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise PiError("its `url` must start with http:// or https://.")
        transport = httpx2.AsyncHTTPTransport(
            verify=True if parts.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=self._ctx.models.http.get_proxy(parts.scheme, parts.hostname),
        )
        client = httpx2.AsyncClient(
            transport=transport,
            headers={"User-Agent": f"pi/{__version__}"} | await self._build_headers(),
            auth=self,
            timeout=httpx2.Timeout(None, connect=self._config.timeout),
        )
        if self._config.type == "sse" or (not self._config.type and parts.path.rstrip("/").endswith("/sse")):
            sse_transport = sse_client(
                url,
                httpx_client_factory=lambda **_: client,  # type: ignore[arg-type]
                max_sse_event_size=MAX_MESSAGE_BYTES,
            )
            async with sse_transport as streams:
                yield streams
        else:
            async with (
                client,
                streamable_http_client(url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES) as streams,
            ):
                yield streams

    async def _build_headers(self) -> dict[str, str]:
        server_config = self._config
        headers = await self._resolver.resolve_all(server_config.headers)
        token = server_config.bearer_token
        if not token and server_config.bearer_token_env:
            token = f"${{{server_config.bearer_token_env}}}"
        if token:
            headers["Authorization"] = f"Bearer {await self._resolver.resolve('bearerToken', token)}"
        for name, value in headers.items():
            if not (value.isascii() and value.strip().isprintable()):
                raise PiError(f"its header {name} contains a line break or a non-ASCII character. Copy it again.")
        return {name: value.strip() for name, value in headers.items()}

    async def _get_token(self, rejected: str | None = None) -> str | None:
        auth = self._config.auth
        if not isinstance(auth, ProviderAuth):
            return await self._token_store.get_access_token(rejected) if self._config.uses_oauth else None
        require_secure_url(expand_variables(self._config.url or ""))
        await self._ctx.host.load_provider(auth.provider)
        models = self._ctx.models
        model = next((model for model in models.catalog.models if model.provider == auth.provider), None)
        if not model:
            raise PiError(f"its `auth` names {auth.provider!r}, which is not a provider with a model.")
        _, provider_auth = await models.resolve_api_and_auth(model)
        self._resolver.add_secrets(provider_auth.key)
        return provider_auth.key

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        try:
            if token := await self._get_token():
                request.headers["Authorization"] = f"Bearer {token}"
            response = yield request
            if response.status_code == 401 and token:
                refreshed_token = await self._get_token(token)
                if refreshed_token not in (token, None):
                    request.headers["Authorization"] = f"Bearer {refreshed_token}"
                    response = yield request
            if request.method == "POST" or response.status_code == 401:
                self._last_status_code = response.status_code
                await self._check_authorization(response)
        except PiError as error:
            self._on_failure(error)
            raise

    async def _check_authorization(self, response: httpx2.Response) -> None:
        challenge = response.headers.get("www-authenticate", "")
        needs_scope = (
            response.status_code == 403 and parse_challenge_parameter(challenge, "error") == "insufficient_scope"
        )
        if response.status_code != 401 and not needs_scope:
            return
        if not self._config.uses_oauth:
            self._resolver.clear_command_cache()
            raise LoginRequiredError("it refused the configured credentials.")
        if needs_scope:
            await self._token_store.request_scope(parse_challenge_parameter(challenge, "scope"))
        raise LoginRequiredError(
            f"it needs a login. The user can run /mcp login {self._name}, or pi mcp login {self._name}."
        )
