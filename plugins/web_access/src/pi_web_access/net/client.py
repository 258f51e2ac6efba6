"""An HTTP client that validates every redirect and connects only to validated addresses."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Mapping
from ipaddress import ip_address
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx

from pi import Context, __version__
from pi.utils import describe_error, encode_json, strip_url_credentials
from pi_web_access.document import FetchError
from pi_web_access.net import transport
from pi_web_access.net.body import read_body
from pi_web_access.net.domains import get_host
from pi_web_access.net.url_policy import Address, UrlPolicy, is_public, parse_address_literal, parse_url
from pi_web_access.settings import get_web_settings

MAX_REDIRECTS = 5
_CONNECT_TIMEOUT_SECONDS = 4
_DEFAULT_HEADERS = {"User-Agent": f"pi/{__version__}", "Accept-Encoding": "gzip, deflate", "Accept": "application/json"}


class Response(NamedTuple):
    """A complete HTTP response, with the URL that returned it."""

    url: httpx.URL
    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {httpx.codes.get_reason_phrase(self.status)}".rstrip()


class Route(NamedTuple):
    """How to reach a URL: either through `proxy`, or directly at one of `addresses`."""

    proxy: str | None
    addresses: list[Address]


@contextlib.asynccontextmanager
async def enforce_timeout(seconds: float) -> AsyncIterator[None]:
    """Cancel the block after `seconds`, and raise `FetchError`."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise FetchError(f"The request did not finish within {seconds:g} s (`web.timeoutSeconds`).") from None


class _SslContextCache:
    """Loads the CA certificates, which is slow, once per session, in a thread, and only for HTTPS."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._context: ssl.SSLContext | None = None

    async def get_context(self, scheme: str) -> ssl.SSLContext:
        if scheme != "https":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        async with self._lock:
            self._context = self._context or await asyncio.to_thread(httpx.create_ssl_context)
        return self._context


class Client:
    """Sends requests under the URL policy. The origin of `trusted_url`, which the user configured, is exempt."""

    def __init__(self, ctx: Context, trusted_url: httpx.URL | None = None) -> None:
        self._ctx = ctx
        self._trusted_origin = trusted_url and _get_origin(trusted_url)
        self._settings = get_web_settings(ctx)
        self._url_policy = UrlPolicy(self._settings)

    async def request(
        self,
        url: httpx.URL,
        *,
        json: object = None,
        headers: Mapping[str, str] | None = None,
        credentials: Mapping[str, str] | None = None,
    ) -> Response:
        """Send a GET, or a POST if `json` is set. The `credentials` headers are sent only to the origin of `url`."""
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._send_request(
                url, json, {**_DEFAULT_HEADERS, **(headers or {}), **(credentials or {})}
            )
            if not _is_redirect(response.status, response.headers):
                return response
            target = parse_url(response.headers["location"], base=url)
            if _get_origin(target) != self._trusted_origin and not await self._ctx.may_fetch(str(target)):
                raise FetchError(f"The URL redirects to {target}, which the permissions do not allow without approval.")
            if _get_origin(target) != _get_origin(url):
                credentials = None
            if response.status not in (307, 308):
                json = None
            url = target
        raise FetchError(f"The URL redirects more than {MAX_REDIRECTS} times.")

    async def resolve_route(self, url: httpx.URL) -> Route:
        """Return the route to `url`. Raises `FetchError` if the URL policy forbids it."""
        host = get_host(url)
        is_trusted = _get_origin(url) == self._trusted_origin
        literal_address = parse_address_literal(host)
        proxy = None if literal_address and not is_public(literal_address) else self.select_proxy(url)
        if not is_trusted:
            self._url_policy.check_name(host)
        if literal_address and not (is_trusted and host == "localhost"):
            addresses = [literal_address]
        elif self._settings.proxy and not literal_address:
            addresses = []
        else:
            addresses = await _resolve_addresses(url.raw_host.decode(), is_required=proxy is None)
        if not is_trusted:
            self._url_policy.check_addresses(host, addresses)
        return Route(proxy, [] if proxy else addresses)

    def select_proxy(self, url: httpx.URL) -> str | None:
        """Return `web.proxy`, or else the proxy that pi would use for `url`, or None."""
        proxy = self._settings.proxy
        if not proxy and not proxy_bypass(get_host(url)):
            environment_proxies = getproxies()
            proxy = (
                environment_proxies.get(url.scheme)
                or environment_proxies.get("all")
                or self._ctx.settings.host.http_proxy
            )
        return proxy if not proxy or "://" in proxy else f"http://{proxy}"

    async def _send_request(self, url: httpx.URL, json: object, headers: dict[str, str]) -> Response:
        route = await self.resolve_route(url)
        ssl_context = await self._ctx.state(_SslContextCache).get_context(url.scheme)
        if json is not None:
            headers["Content-Type"] = "application/json"
        try:
            method = "GET" if json is None else "POST"
            content = None if json is None else encode_json(json)
            request = httpx.Request(method, url, headers=headers, content=content)
            # A new connection pool per request: in a shared one, two hosts at one address would share a TLS connection.
            async with transport.create_transport(ssl_context, route.proxy) as http_transport:
                response = await _send_to_addresses(http_transport, request, route.addresses)
                async with contextlib.aclosing(response):
                    is_redirect = _is_redirect(response.status_code, response.headers)
                    body = b"" if is_redirect else await read_body(response, self._settings)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            proxy_suffix = " through the proxy" if route.proxy else ""
            cause = strip_url_credentials(describe_error(error))
            raise FetchError(f"The request to {url.netloc.decode()}{proxy_suffix} failed. {cause}") from None
        return Response(url, response.status_code, response.headers, body)


def _get_origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, get_host(url), url.port


def _is_redirect(status: int, headers: httpx.Headers) -> bool:
    return status in (301, 302, 303, 307, 308) and "location" in headers


async def _resolve_addresses(host: str, *, is_required: bool) -> list[Address]:
    """Resolve `host`. Unless `is_required`, a failure returns no addresses, as DNS may fail behind a proxy."""
    try:
        return [ip_address(address) for address in await transport.resolve_host(host)]
    except (OSError, UnicodeError) as error:
        if is_required:
            raise FetchError(f"The name {host} could not be resolved: {describe_error(error)}") from None
        return []


async def _send_to_addresses(
    http_transport: httpx.AsyncBaseTransport, request: httpx.Request, addresses: list[Address]
) -> httpx.Response:
    """Send `request` to the first of `addresses` that connects. The `Host` header and SNI keep the URL's host."""
    original_url = request.url
    for address in addresses:
        request.url = original_url.copy_with(host=str(address))
        request.extensions = {"sni_hostname": get_host(original_url)}
        if address != addresses[-1]:
            request.extensions["timeout"] = {"connect": _CONNECT_TIMEOUT_SECONDS}
            with contextlib.suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await http_transport.handle_async_request(request)
    return await http_transport.handle_async_request(request)
