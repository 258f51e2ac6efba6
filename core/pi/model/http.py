"""The HTTP client of every provider: shared connection pools, event streams, and failures as `ModelError`."""

import asyncio
import contextlib
import json
import os
import re
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit
lazy import ssl
lazy from email.utils import parsedate_to_datetime
lazy from urllib.request import getproxies, proxy_bypass

import msgspec
lazy import httpx

from pi.model.errors import ModelError
from pi.model.sse import EventParser
from pi.utils.jsonio import decode_object, encode_json
from pi.utils.text import truncate_text
from pi.utils.version import __version__
lazy from pi.model.parts import Part

CONNECT_TIMEOUT_SECONDS = 30
MAX_ERROR_BYTES = 64 * 1024
MAX_DOCUMENT_BYTES = 32 * 2**20
_DEFAULT_HEADERS = {"user-agent": f"pi/{__version__}", "accept-encoding": "gzip, deflate"}


class Http:
    """An HTTP client with one connection pool per server, and the user's proxy and certificates.

    The host's instance is `host.models.http`, and is passed to every `Api` and `Service`.

    Args:
        idle_timeout: The timeout of each read and write, or `None` for no timeout.
        proxy: The proxy URL to use if the environment names none.
    """

    def __init__(self, *, idle_timeout: float | None = 300, proxy: str | None = None) -> None:
        self._idle_timeout = idle_timeout
        self._proxy = proxy
        self._timeouts = {"connect": CONNECT_TIMEOUT_SECONDS, "read": idle_timeout, "write": idle_timeout, "pool": None}
        self._transports: dict[tuple[str, str | None], httpx.AsyncHTTPTransport] = {}

    def create_client(self, url: str) -> httpx.AsyncClient:
        """Return an httpx client for the server of `url`. Do not close it, because its transport is shared."""
        transport = self.get_transport(url)
        return httpx.AsyncClient(transport=transport, timeout=httpx.Timeout(**self._timeouts), headers=_DEFAULT_HEADERS)

    def get_transport(self, url: str) -> httpx.AsyncHTTPTransport:
        """Return the shared transport for the scheme and host of `url`.

        Raises:
            ModelError: If the proxy or `SSL_CERT_FILE` is invalid.
        """
        url_parts = urlsplit(url)
        key = (url_parts.scheme, url_parts.hostname)
        if key not in self._transports:
            self._transports[key] = self._create_transport(*key)
        return self._transports[key]

    def _create_transport(self, scheme: str, host: str | None) -> httpx.AsyncHTTPTransport:
        # This must precede the first use of `httpx`, which would import its CLI and rich: most of its import time.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        try:
            return httpx.AsyncHTTPTransport(
                # Loading the certificate store is slow, and plain HTTP never uses it.
                verify=True if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=self.get_proxy(scheme, host or ""),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=60),
            )
        except OSError as error:
            raise ModelError(f"SSL_CERT_FILE names no PEM certificates: {error.strerror}.", kind="fatal") from None
        except ValueError, ImportError, httpx.InvalidURL:
            hint = "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and `httpProxy` take an address like http://HOST:PORT."
            raise ModelError(f"The proxy cannot be used. {hint}", kind="fatal") from None

    def get_proxy(self, scheme: str, host: str) -> str | None:
        """Return the proxy URL for `scheme` and `host`, or `None` for a direct connection, as to a loopback host."""
        if is_loopback(host) or proxy_bypass(host):
            return None
        proxies = getproxies()
        proxy = proxies.get(scheme) or proxies.get("all") or self._proxy
        return proxy if not proxy or "://" in proxy else f"http://{proxy}"

    async def stream_parts(
        self, url: str, body: object, headers: Mapping[str, str], parse_event: Callable[[bytes], Iterable[Part | None]]
    ) -> AsyncGenerator[Part]:
        """POST a JSON body, and yield the parts of each server-sent event in the response.

        Args:
            url: The endpoint.
            body: The value to encode as JSON. It may contain `msgspec.Raw` fragments.
            headers: Additional HTTP headers.
            parse_event: Converts an event's `data` to parts. It yields `None` to end the stream, and raises
                `ValueError` for a malformed event.

        Raises:
            ModelError: If the request fails, the response is not an event stream, or an event is malformed.
        """
        async with contextlib.aclosing(self._stream_event_batches(url, body, headers)) as batches:
            async for batch in batches:
                for data in filter(None, batch):
                    try:
                        for part in parse_event(data):
                            if part is None:
                                await _drain_stream(batches)
                                return
                            yield part
                    except ValueError as error:
                        sample = truncate_text(data.decode(errors="replace"), 200)
                        raise ModelError(f"The server sent a bad event ({error}): {sample}", kind="transient") from None

    async def _stream_event_batches(
        self, url: str, body: object, headers: Mapping[str, str]
    ) -> AsyncGenerator[list[bytes]]:
        """Yield the `data` of the events, one batch per network read."""
        request_headers = {"content-type": "application/json", "accept": "text/event-stream", **headers}
        async with self.open_response("POST", url, content=_encode_body(body), headers=request_headers) as response:
            if response.headers.get("content-type", "").lower().startswith(("text/html", "application/json")):
                detail = extract_error_message(await _read_error(response))
                raise ModelError(f"The server did not stream a reply; check `baseUrl` and `api`. It sent: {detail}")
            parser = EventParser()
            async with contextlib.aclosing(response.aiter_bytes()) as chunks:  # type: ignore[type-var]
                async for chunk in chunks:
                    yield parser.feed(chunk)
            yield parser.finish()

    async def request_json(
        self,
        url: str,
        body: object = None,
        *,
        form: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = CONNECT_TIMEOUT_SECONDS,
    ) -> Any:
        """Send a request and return the decoded JSON response. It is a POST if `body` or `form` is given, else a GET.

        Args:
            url: The endpoint.
            body: A value to send as JSON.
            form: Fields to send URL-encoded.
            headers: Additional HTTP headers.
            timeout: The time limit of the entire request, in seconds.

        Raises:
            ModelError: If the request fails or times out, or the response is not JSON of at most 32 MB.
        """
        method = "GET" if body is None and form is None else "POST"
        request_headers = {"accept": "application/json", **(headers or {})}
        try:
            async with (
                asyncio.timeout(timeout),
                self.open_response(method, url, json=body, data=form, headers=request_headers) as response,
            ):
                content = await _read_body(response, MAX_DOCUMENT_BYTES)
            return json.loads(content)
        except TimeoutError:
            raise ModelError(
                f"{_get_server_name(url)} did not respond within {timeout:g} s.", kind="transient"
            ) from None
        except ValueError, RecursionError:
            raise ModelError(f"{_get_server_name(url)} sent no JSON document.", kind="fatal") from None

    @contextlib.asynccontextmanager
    async def open_response(
        self, method: str, url: str, *, headers: Mapping[str, str], **body: Any
    ) -> AsyncIterator[httpx.Response]:
        """Send a request in `async with`, and yield its 2xx response with the body unread.

        Args:
            method: The HTTP method.
            url: The endpoint. A user name and password in it are sent as Basic authentication.
            headers: Additional HTTP headers.
            **body: The body arguments of `httpx.Request`: `content`, `data` or `json`.

        Raises:
            ModelError: If `url` is invalid, the status is not 2xx, or the connection fails, also within the block.
        """
        if not re.match(r"https?://[^/\s]", url, re.IGNORECASE):
            raise ModelError(f"Invalid URL {url!r}: `baseUrl` must start with http:// or https://.", kind="fatal")
        # `httpx.AsyncClient` is bypassed: its cookie and redirect handling is not needed and takes a sixth of a turn.
        transport = self.get_transport(url)
        request_headers = _DEFAULT_HEADERS | {name.lower(): value for name, value in headers.items()}
        try:
            request = httpx.Request(
                method, _parse_url(url), headers=request_headers, extensions={"timeout": self._timeouts}, **body
            )
            if request.url.userinfo:
                next(httpx.BasicAuth(request.url.username, request.url.password).auth_flow(request))
            async with contextlib.aclosing(await transport.handle_async_request(request)) as response:
                response.request = request
                if not response.is_success:
                    raise await _create_status_error(response)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._create_transport_error(url, error) from None

    def _create_transport_error(self, url: str, error: Exception) -> ModelError:
        server = _get_server_name(url)
        cause = str(error) or type(error).__name__
        if isinstance(error, httpx.InvalidURL):
            return ModelError(f"`baseUrl` is not valid: {cause}.", kind="fatal")
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            hint = "For a private authority, set SSL_CERT_FILE."
            return ModelError(f"The certificate of {server} is not trusted: {cause}. {hint}", kind="fatal")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            hint = "Check that the server is up and that `baseUrl` is right."
            return ModelError(
                f"Cannot connect to {server}: {_describe_os_error(error) or cause}. {hint}", kind="transient"
            )
        if isinstance(error, httpx.TimeoutException):
            return ModelError(
                f"{server} sent nothing for {self._idle_timeout:g} s (httpIdleTimeoutMs).", kind="transient"
            )
        return ModelError(f"The connection to {server} failed: {cause}", kind="transient")

    async def close(self) -> None:
        """Close every connection pool. The host closes its own instance."""
        while self._transports:
            await self._transports.popitem()[1].aclose()


@lru_cache(16)
def _parse_url(url: str) -> httpx.URL:
    return httpx.URL(url)


def _encode_body(body: object) -> bytes:
    """Encode `body` as JSON. To replace a lone surrogate, its pre-encoded fragments must be decoded first."""
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return encode_json(msgspec.to_builtins(body, enc_hook=msgspec.json.decode))


def is_loopback(host: str | None) -> bool:
    return re.fullmatch(r"localhost|127(\.\d+){3}|::1", host or "") is not None


async def _drain_stream(batches: AsyncGenerator[list[bytes]]) -> None:
    """Read the remainder of a finished stream for at most 0.25 seconds, so that its connection can be reused."""
    with contextlib.suppress(ModelError, TimeoutError):
        async with asyncio.timeout(0.25):
            async for _ in batches:
                pass


def _describe_os_error(error: BaseException | None) -> str | None:
    while error is not None:
        if isinstance(error, OSError) and error.errno:
            return os.strerror(error.errno) if error.errno > 0 else error.strerror
        error = error.__cause__ or error.__context__
    return None


def _get_server_name(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


async def _read_body(response: httpx.Response, max_bytes: int) -> bytes:
    body = bytearray()
    async with contextlib.aclosing(response.aiter_bytes()) as chunks:  # type: ignore[type-var]
        async for chunk in chunks:
            body += chunk
            if len(body) > max_bytes:
                break
    return bytes(body)


async def _create_status_error(response: httpx.Response) -> ModelError:
    error = await _read_error(response)
    detail = extract_error_message(error) or response.reason_phrase
    if response.is_redirect or response.status_code == 404:
        detail += f" (from {response.url.path}; check `baseUrl` and the model id)"
    status = response.status_code
    return ModelError(
        f"{status}: {detail}", status=status, retry_after=_parse_retry_after(response.headers), details=error
    )


async def _read_error(response: httpx.Response) -> Any:
    """Return the error object of a JSON response, or the text of an HTML response."""
    body = await _read_body(response, MAX_ERROR_BYTES)
    try:
        document = decode_object(body.strip().removeprefix(b"[").removesuffix(b"]"))
    except ValueError:
        page = re.sub(r"(?is)<(script|style).*?</\1>|<[^>]*>", " ", body.decode(errors="replace"))
        return truncate_text(" ".join(page.split()), 300)
    return document.get("error_description") or document.get("error") or document


def create_stream_error(error: Any) -> ModelError:
    """Return the `ModelError` for `error`, an error object in a stream. An integer `code` in it becomes `status`."""
    status = error.get("code") if isinstance(error, dict) else None
    return ModelError(extract_error_message(error), status=status if isinstance(status, int) else None, details=error)


def extract_error_message(error: Any) -> str:
    """Return the message in `error`, a provider's decoded error object, followed by its error code.

    An object without `message` or `detail` is formatted as JSON. The text is truncated to 1,000 characters.
    """
    message = None
    if isinstance(error, dict):
        message = error.get("message") or error.get("detail")
    if not isinstance(message, str):
        return truncate_text(error if isinstance(error, str) else encode_json(error).decode(), 1000)
    code = next((error[key] for key in ("code", "type", "status") if isinstance(error.get(key), str)), None)
    return truncate_text(message, 1000) + (f" ({code})" if code else "")


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    with contextlib.suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with contextlib.suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with contextlib.suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
