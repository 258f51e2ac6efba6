"""The built-in search providers."""

import html
import re
from datetime import UTC, datetime, timedelta

import httpx
from msgspec import Struct, field

from pi.utils import JsonDecoder, build_python_command, encode_json
from pi_web_access.credentials import KEY_VARIABLES
from pi_web_access.net.client import Client
from pi_web_access.search.service import SearchProvider, Service
from pi_web_access.search.types import SearchError, SearchHit, SearchRequest

_RECENCY_DAYS = {"day": 1, "week": 7, "month": 31, "year": 365}


class _ApiResult(Struct):
    """One result of any of the search APIs, which differ only in the field names for the snippet and the date."""

    url: str = ""
    title: str | None = None
    content: str | None = None
    description: str | None = None
    highlights: list[str] | None = None
    page_age: str | None = None
    published_date: str | None = None
    published: str | None = field(default=None, name="publishedDate")

    @property
    def hit(self) -> SearchHit:
        snippet = self.content or self.description or " … ".join(self.highlights or ())
        date = self.page_age or self.published_date or self.published or ""
        return SearchHit(self.title or "", self.url, snippet, re.sub(r"(?<=^\d{4}-\d\d-\d\d)[T ].*", "", date))


class _ApiResults(Struct):
    """The response of SearXNG, Tavily or Exa, or the `web` section of Brave's."""

    results: list[_ApiResult]


class _BraveReply(Struct):
    """The response of the Brave API."""

    web: _ApiResults | None = None


class _ScraperReply(Struct):
    """The output of the `scraper` process."""

    hits: list[SearchHit] = []
    error: str = ""


async def _search_searxng(request: SearchRequest, service: Service) -> list[SearchHit]:
    params = {"q": request.format_with_site_operators(), "format": "json", "time_range": request.recency}
    status_messages = {
        403: "The JSON format is off on this instance: add `json` to `search.formats` in its settings.yml.",
        429: "The instance's limiter refused the request.",
    }
    reply = await service.request("/search", _ApiResults, params=params, status_messages=status_messages)
    return [result.hit for result in reply.results]


async def _search_brave(request: SearchRequest, service: Service) -> list[SearchHit]:
    freshness = request.recency and f"p{request.recency[0]}"
    params = {"q": request.format_with_site_operators(negation="NOT "), "count": request.count, "freshness": freshness}
    credentials = {"X-Subscription-Token": service.key}
    reply = await service.request("/res/v1/web/search", _BraveReply, params=params, credentials=credentials)
    hits = [result.hit for result in reply.web.results] if reply.web else []
    return [SearchHit(html.unescape(hit.title), hit.url, _strip_markup(hit.snippet), hit.date) for hit in hits]


def _strip_markup(markup: str) -> str:
    return html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", "", markup))


async def _search_tavily(request: SearchRequest, service: Service) -> list[SearchHit]:
    body = {
        "query": request.query,
        "max_results": request.count,
        "time_range": request.recency,
        "include_domains": request.include,
        "exclude_domains": request.exclude,
    }
    status_messages = {432: "The plan's quota is used up.", 433: "The pay-as-you-go quota is used up."}
    credentials = {"Authorization": f"Bearer {service.key}"}
    reply = await service.request(
        "/search", _ApiResults, json=body, credentials=credentials, status_messages=status_messages
    )
    return [result.hit for result in reply.results]


async def _search_exa(request: SearchRequest, service: Service) -> list[SearchHit]:
    start_date = request.recency and datetime.now(UTC) - timedelta(days=_RECENCY_DAYS[request.recency])
    body = {
        "query": request.query,
        "numResults": request.count,
        "includeDomains": request.include,
        "excludeDomains": request.exclude,
        "startPublishedDate": start_date and start_date.strftime("%Y-%m-%dT%H:%M:%S.000Z"),
        "contents": {"highlights": True},
    }
    reply = await service.request("/search", _ApiResults, json=body, credentials={"x-api-key": service.key})
    return [result.hit for result in reply.results]


async def _search_ddgs(request: SearchRequest, service: Service) -> list[SearchHit]:
    """Search with ddgs in a child process, because the library blocks and a cancelled call must stop it."""
    proxy = Client(service.ctx).select_proxy(httpx.URL("https://duckduckgo.com"))
    job = encode_json(
        [request.format_with_site_operators(), request.count, request.recency and request.recency[0], proxy]
    )
    process = await service.ctx.run(build_python_command("pi_web_access.search.scraper"), input=job)
    if process.returncode:
        raise SearchError(f"The ddgs library failed: {process.stderr.decode(errors='replace').strip()[-300:]}")
    reply = JsonDecoder(_ScraperReply).decode(process.stdout)
    if reply.error:
        raise SearchError(f"{reply.error} A key for brave, tavily or exa is more reliable; see /web.")
    return reply.hits


PROVIDERS = (
    SearchProvider("searxng", _search_searxng, url_variable="SEARXNG_BASE_URL"),
    SearchProvider(
        "brave", _search_brave, "https://api.search.brave.com", KEY_VARIABLES["brave"], min_interval_seconds=0
    ),
    SearchProvider("tavily", _search_tavily, "https://api.tavily.com", KEY_VARIABLES["tavily"]),
    SearchProvider("exa", _search_exa, "https://api.exa.ai", KEY_VARIABLES["exa"]),
    SearchProvider("ddgs", _search_ddgs, min_interval_seconds=2),
)
