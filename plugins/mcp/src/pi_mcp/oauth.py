"""The OAuth login: authorization server discovery, client registration and the authorization code flow."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from mcp.client.auth.utils import (
    build_oauth_authorization_server_metadata_discovery_urls,
    build_protected_resource_metadata_discovery_urls,
    issuers_match,
)
from mcp.shared.auth_utils import check_resource_allowed, resource_url_from_server_url
from msgspec import Struct
lazy import httpx

from pi import UI, BrowserLogin, Context, Http, ModelError, PiError
from pi.utils import convert_data
from pi_mcp.interpolation import expand_variables
from pi_mcp.server import Server
from pi_mcp.server_config import OAuth
from pi_mcp.token_store import TokenStore, parse_challenge_parameter, require_secure_url


class _ResourceMetadata(Struct):
    """Protected resource metadata (RFC 9728)."""

    resource: str
    authorization_servers: list[str] = []
    scopes_supported: list[str] | None = None


class _AuthorizationServerMetadata(Struct):
    """Authorization server metadata (RFC 8414)."""

    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class _ClientRegistration(Struct):
    """A client registration response (RFC 7591)."""

    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


async def _fetch_first_document[T](http: Http, urls: Iterable[str], document_type: type[T]) -> T | None:
    for url in urls:
        try:
            return convert_data(await http.request_json(require_secure_url(url)), document_type, source=url)
        except ModelError as error:
            if error.kind == "transient":
                raise
    return None


async def _fetch_challenge(ctx: Context, url: str) -> str:
    """Return the `WWW-Authenticate` header of the response to an unauthenticated request to `url`."""
    ping = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
    request_headers = {"accept": "application/json, text/event-stream"}
    try:
        async with ctx.models.http.create_client(url).stream(
            "POST", url, json=ping, headers=request_headers, timeout=30
        ) as response:
            return str(response.headers.get("www-authenticate", ""))
    except httpx.HTTPError as error:
        raise PiError(f"Cannot reach {urlsplit(url).hostname}: {error}") from None


async def _discover_metadata(
    http: Http, url: str, challenge: str, options: OAuth
) -> tuple[_ResourceMetadata, _AuthorizationServerMetadata]:
    server_resource = resource_url_from_server_url(url)
    urls = build_protected_resource_metadata_discovery_urls(
        parse_challenge_parameter(challenge, "resource_metadata"), url
    )
    resource = await _fetch_first_document(http, urls, _ResourceMetadata) or _ResourceMetadata(server_resource)
    if not check_resource_allowed(requested_resource=server_resource, configured_resource=resource.resource):
        raise PiError(f"The server asks for a token for {resource.resource}, which is not its own address.")
    issuer = next(iter(resource.authorization_servers), None)
    if metadata_url := options.auth_server_metadata_url:
        auth_server = await _fetch_first_document(http, [metadata_url], _AuthorizationServerMetadata)
    else:
        urls = build_oauth_authorization_server_metadata_discovery_urls(issuer, url)
        auth_server = await _fetch_first_document(http, urls, _AuthorizationServerMetadata)
        if auth_server and issuer and not issuers_match(auth_server.issuer, issuer):
            raise PiError(f"The metadata of {issuer} names another issuer, {auth_server.issuer}.")
    if auth_server is None:
        raise PiError(
            "The server advertises no authorization server. Configure a token, or set `oauth.authServerMetadataUrl`."
        )
    for endpoint in (auth_server.authorization_endpoint, auth_server.token_endpoint):
        require_secure_url(endpoint)
    return resource, auth_server


async def _get_or_register_client(
    server: Server, options: OAuth, auth_server: _AuthorizationServerMetadata, redirect_uri: str
) -> _ClientRegistration:
    if options.client_id:
        secret = options.client_secret and await server.resolver.resolve("clientSecret", options.client_secret)
        return _ClientRegistration(expand_variables(options.client_id), secret)
    endpoint = auth_server.registration_endpoint
    if not endpoint:
        raise PiError(f"{auth_server.issuer} does not register clients. Set `oauth.clientId` for this server.")
    request = {
        "client_name": options.client_name,
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }
    response = await server.ctx.models.http.request_json(require_secure_url(endpoint), request)
    return convert_data(response, _ClientRegistration, source=endpoint)


def _create_browser_login(options: OAuth) -> BrowserLogin:
    callback = urlsplit(options.callback_url or "http://127.0.0.1/callback")
    if callback.scheme != "http" or callback.hostname not in ("localhost", "127.0.0.1"):
        raise PiError("`oauth.callbackUrl` must start with http://localhost or http://127.0.0.1.")
    return BrowserLogin(callback.port or options.callback_port, callback.path or "/", callback.hostname)


def _select_scope(
    options: OAuth,
    challenge: str,
    resource: _ResourceMetadata,
    auth_server: _AuthorizationServerMetadata,
    previous_scope: str,
) -> str:
    requested_scope = (
        options.scope or parse_challenge_parameter(challenge, "scope") or " ".join(resource.scopes_supported or ())
    )
    scopes = [*requested_scope.split(), *previous_scope.split()]
    if requested_scope and "offline_access" in (auth_server.scopes_supported or ()):
        scopes.append("offline_access")
    return " ".join(dict.fromkeys(scopes))


async def run_oauth_flow(server: Server, ui: UI) -> None:
    """Log in to `server` through the browser. An existing login is kept until the new one is complete."""
    ctx = server.ctx
    server_config = server.config
    options = server_config.oauth if isinstance(server_config.oauth, OAuth) else OAuth()
    token_store = TokenStore(ctx, server.name, server_config, server.resolver)
    url = require_secure_url(expand_variables(server_config.url or ""))
    challenge = await _fetch_challenge(ctx, url)
    resource, auth_server = await _discover_metadata(ctx.models.http, url, challenge, options)
    scope = _select_scope(options, challenge, resource, auth_server, token_store.read_login().get("scope", ""))
    async with _create_browser_login(options) as browser:
        client = await _get_or_register_client(server, options, auth_server, browser.redirect_uri)
        params = {"client_id": client.client_id, "resource": resource.resource}
        if scope:
            params["scope"] = scope
        grant = await browser.authorize(auth_server.authorization_endpoint, params, ui)
    if (
        grant.issuer or auth_server.authorization_response_iss_parameter_supported
    ) and grant.issuer != auth_server.issuer:
        raise PiError(f"The authorization response did not come from {auth_server.issuer}.")
    methods = auth_server.token_endpoint_auth_methods_supported or ["client_secret_basic"]
    default_auth_method = "client_secret_basic" if "client_secret_basic" in methods else "client_secret_post"
    login: dict[str, Any] = {
        "clientId": client.client_id,
        "clientSecret": client.client_secret,
        "clientAuth": client.token_endpoint_auth_method or default_auth_method,
        "tokenUrl": auth_server.token_endpoint,
        "resource": resource.resource,
        "scope": scope,
    }
    await token_store.save_login(login | await token_store.exchange_grant(login, grant.form))
