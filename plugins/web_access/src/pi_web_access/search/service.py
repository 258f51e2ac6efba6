"""The definition of a search provider, and its API client with credentials and rate limiting."""

import asyncio
import base64
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any

import httpx
from msgspec import Struct

from pi import MASK, Context
from pi.model import extract_error_message
from pi.utils import JsonDecoder
from pi_web_access.credentials import resolve_credentials
from pi_web_access.net.client import Client, Response
from pi_web_access.net.url_policy import parse_url
from pi_web_access.search.types import SearchError, SearchHit, SearchRequest

MAX_WAIT_SECONDS = 5
_STATUS_MESSAGES = {401: "The key was not accepted.", 402: "The quota is used up.", 429: "The rate limit was reached."}


class _RateLimiter:
    """Serializes the calls to one provider, and records the earliest time of the next call."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.not_before = 0.0

    def delay(self, seconds: float) -> None:
        self.not_before = max(self.not_before, time.monotonic() + seconds)


class _RateLimiters(defaultdict[str, _RateLimiter]):
    """The rate limiters of a session tree, by provider name."""

    def __init__(self) -> None:
        super().__init__(_RateLimiter)


class Service:
    """The client that a provider's `search` function receives, with the user's `key` and `base_url`."""

    def __init__(self, provider: SearchProvider, ctx: Context) -> None:
        credentials = resolve_credentials(provider.name, provider.key_variable, provider.url_variable, ctx)
        self.provider = provider
        self.ctx = ctx
        self.key = credentials.api_key
        self.base_url = (credentials.base_url or provider.base_url).rstrip("/")
        # Child sessions use the same key, and so share its rate limit.
        self._rate_limiter = ctx.root.state(_RateLimiters)[provider.name]

    @property
    def missing_configuration(self) -> str:
        """The setting that the user must still provide, or an empty string."""
        provider = self.provider
        if provider.key_variable and not self.key:
            return f"set `web.{provider.name}.apiKey` or {provider.key_variable}"
        if provider.url_variable and not self.base_url:
            return f"set `web.{provider.name}.baseUrl` or {provider.url_variable}"
        return ""

    def mask_secrets(self, text: str) -> str:
        return self.ctx.mask(text.replace(self.key, MASK) if self.key else text)

    @contextlib.asynccontextmanager
    async def limit_rate(self) -> AsyncIterator[None]:
        """Run the block after the provider's minimum interval, if it has one, and exclusively."""
        if self.provider.min_interval_seconds is None:
            yield
            return
        async with self._rate_limiter.lock:
            await asyncio.sleep(self._rate_limiter.not_before - time.monotonic())
            try:
                yield
            finally:
                self._rate_limiter.delay(self.provider.min_interval_seconds)

    async def request[T](
        self,
        path: str,
        reply_type: type[T],
        *,
        params: Mapping[str, Any] | None = None,
        json: Mapping[str, Any] | None = None,
        credentials: Mapping[str, str] | None = None,
        status_messages: Mapping[int, str] | None = None,
    ) -> T:
        """Send a GET to `path` under the base URL, or a POST if `json` is set, and return the decoded response.

        Args:
            path: The path, which is appended to the base URL.
            reply_type: The type that the JSON response is validated against.
            params: The query parameters. Empty values are omitted.
            json: The request body. Empty values are omitted.
            credentials: Headers that are not sent to another origin after a redirect.
            status_messages: Explanations of the service's HTTP error statuses.

        Raises:
            SearchError: If the response has an error status or does not match `reply_type`.
        """
        if not (self.key.isascii() and self.key.isprintable()):
            raise SearchError("The API key contains non-ASCII or control characters. Copy it again.")
        url, auth_headers = self._build_url(path)
        url = url.copy_merge_params(_omit_empty(params)) if params else url
        client = Client(self.ctx, trusted_url=url)
        body = json and _omit_empty(json)
        credential_headers = {**auth_headers, **(credentials or {})}
        response = await client.request(url, json=body, credentials=credential_headers)
        if response.status == 429:
            delay_seconds = _get_retry_delay(response.headers) or 1
            if delay_seconds <= MAX_WAIT_SECONDS:
                await asyncio.sleep(delay_seconds)
                response = await client.request(url, json=body, credentials=credential_headers)
        delay_seconds = _get_retry_delay(response.headers)
        if delay_seconds <= MAX_WAIT_SECONDS:
            self._rate_limiter.delay(delay_seconds)
        if not response.is_success:
            status_message = {**_STATUS_MESSAGES, **(status_messages or {})}.get(response.status, "")
            raise SearchError(
                " ".join(filter(None, (f"{response.status_line}.", status_message, self._extract_error(response))))
            )
        try:
            return JsonDecoder(reply_type).decode(response.body)
        except ValueError as error:
            raise SearchError(f"The response does not match the expected JSON schema: {error}") from None

    def _build_url(self, path: str) -> tuple[httpx.URL, dict[str, str]]:
        """Return the URL for `path`, and a Basic authentication header if the base URL contains credentials."""
        if not self.base_url.lower().startswith(("http://", "https://")):
            raise SearchError(f"`web.{self.provider.name}.baseUrl` must start with http:// or https://.")
        configured_url = httpx.URL(self.base_url.removesuffix(path) + path)
        encoded_credentials = base64.b64encode(f"{configured_url.username}:{configured_url.password}".encode()).decode()
        url = parse_url(str(configured_url.copy_with(userinfo=b"")))
        return url, {"Authorization": f"Basic {encoded_credentials}"} if configured_url.userinfo else {}

    def _extract_error(self, response: Response) -> str:
        try:
            payload = JsonDecoder(dict[str, Any]).decode(self.mask_secrets(response.body.decode(errors="replace")))
        except ValueError:
            return ""
        detail = payload.get("detail")
        if isinstance(detail, dict):
            detail = detail.get("error")
        return extract_error_message(payload.get("error") or detail or payload)


class SearchProvider(Struct, frozen=True):
    """A search backend, as `pi_web_search_providers` returns it."""

    name: str
    search: Callable[[SearchRequest, Service], Awaitable[Iterable[SearchHit]]]
    base_url: str = ""
    """The default for `web.NAME.baseUrl`."""
    key_variable: str = ""
    """If set, the provider needs a key: `web.NAME.apiKey`, or else this environment variable."""
    url_variable: str = ""
    """If set, the provider needs a base URL: `web.NAME.baseUrl`, or else this environment variable."""
    min_interval_seconds: float | None = None
    """If set, calls are serialized, with at least this interval between them."""
    override: bool = False


def _omit_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "", (), [])}


def _get_retry_delay(headers: httpx.Headers) -> float:
    """Return the seconds until the next request is allowed.

    Each `X-RateLimit-*` header has one value per window. A limit of 0 means unlimited.
    """
    if retry_after := headers.get("retry-after", "").strip():
        return float(retry_after) if retry_after.replace(".", "", 1).isdecimal() else math.inf
    header_values = [headers.get(f"x-ratelimit-{name}", "").split(",") for name in ("limit", "remaining", "reset")]
    try:
        windows = [[float(value) for value in window] for window in zip(*header_values, strict=True)]
    except ValueError:
        return 0
    return max((reset for limit, remaining, reset in windows if limit and not remaining), default=0)
