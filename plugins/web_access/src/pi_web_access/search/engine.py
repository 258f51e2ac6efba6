"""Query execution: provider selection, fallback after a failure, and filtering of the hits."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from pi import Context, PiError
from pi.utils import describe_error, format_suggestion, replace_surrogates, strip_url_credentials, truncate_text
from pi_web_access.document import FetchError
from pi_web_access.net.client import enforce_timeout
from pi_web_access.net.domains import get_host, is_in_domains, parse_domain
from pi_web_access.net.url_policy import UrlPolicy, parse_url, reject_secrets
from pi_web_access.search.service import SearchProvider, Service
from pi_web_access.search.types import SearchHit, SearchRequest
from pi_web_access.settings import get_web_settings

MAX_CONCURRENCY = 3
MAX_SNIPPET_CHARACTERS = 1000


class QueryResult(Struct, frozen=True):
    """The hits of one query, and the failures of the providers that were tried."""

    query: str
    provider: str | None
    """The provider that responded, even with no hits, or None if all failed."""
    hits: list[SearchHit]
    failures: list[str]


async def create_services(ctx: Context) -> dict[str, Service]:
    """Return a `Service` for each provider by name, in the default order, with the keyless `ddgs` last."""
    providers = [
        plugin_item.item for plugin_item in await ctx.hooks.collect_named("pi_web_search_providers", SearchProvider)
    ]
    providers.sort(key=lambda provider: provider.name == "ddgs")
    return {provider.name: Service(provider, ctx) for provider in providers}


def parse_domain_filter(domain_filter: Sequence[str], ctx: Context) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the domains to include, and the domains to exclude, which have a `-` prefix in `domain_filter`."""
    reject_secrets(ctx, "domain filter", *domain_filter)
    entries = [entry.strip() for entry in domain_filter if entry.strip()]
    include = tuple(parse_domain(entry) for entry in entries if not entry.startswith("-"))
    return include, tuple(parse_domain(entry[1:]) for entry in entries if entry.startswith("-"))


async def search_all(requests: Sequence[SearchRequest], provider: str, ctx: Context) -> list[QueryResult]:
    reject_secrets(ctx, "query", *(request.query for request in requests))
    services = await _select_services(provider, ctx)
    url_policy = UrlPolicy(get_web_settings(ctx))
    semaphore = asyncio.Semaphore(MAX_CONCURRENCY)

    async def search_with_limit(request: SearchRequest) -> QueryResult:
        async with semaphore:
            return await _search_with_fallback(request, services, url_policy)

    return await asyncio.gather(*map(search_with_limit, requests))


async def _select_services(name: str, ctx: Context) -> list[Service]:
    """Return the configured services to try: the one that `name` or `web.provider` selects, or else all in order."""
    settings = get_web_settings(ctx)
    services = await create_services(ctx)

    def get_service(name: str) -> Service:
        if service := services.get(name) or services.get(name.strip().lower()):
            return service
        raise PiError(
            f"Unknown search provider {name!r}.{format_suggestion(name, services)} Known: {', '.join(services)}."
        )

    names = [candidate for candidate in (name, settings.provider) if candidate.strip().lower() not in ("", "auto")][:1]
    if not names:
        names = list(services if settings.providers is None else settings.providers)
    candidates = [get_service(provider_name) for provider_name in names]
    if ready_services := [service for service in candidates if not service.missing_configuration]:
        return ready_services
    hints = "; ".join(f"for {service.provider.name}, {service.missing_configuration}" for service in candidates)
    raise PiError(f"No search provider is ready: {hints or '`web.providers` is empty'}.")


async def _search_with_fallback(request: SearchRequest, services: list[Service], url_policy: UrlPolicy) -> QueryResult:
    failures = []
    responding_provider = None
    for service in services:
        name = service.provider.name
        try:
            async with service.limit_rate(), enforce_timeout(get_web_settings(service.ctx).timeout_seconds):
                raw_hits = await service.provider.search(request, service)
            hits = list({hit.url: hit for hit in _filter_hits(raw_hits, request, url_policy, service)}.values())
        except Exception as error:  # another plugin's provider may raise anything
            message = service.mask_secrets(strip_url_credentials(describe_error(error)))
            failures.append(f"{name}: {truncate_text(message, 400)}")
            continue
        if hits:
            return QueryResult(request.query, name, hits[: request.count], failures)
        responding_provider = name
        failures.append(f"{name}: No hits.")
    return QueryResult(request.query, responding_provider, [], failures)


def _filter_hits(
    hits: Iterable[SearchHit], request: SearchRequest, url_policy: UrlPolicy, service: Service
) -> Iterator[SearchHit]:
    def normalize_text(text: str, limit: int) -> str:
        return truncate_text(" ".join(service.ctx.mask(replace_surrogates(text)).split()), limit)

    for hit in hits:
        try:
            url = parse_url(hit.url)
        except FetchError:
            continue
        host = get_host(url)
        is_included = is_in_domains(host, request.include) or not request.include
        if is_included and not is_in_domains(host, request.exclude) and not url_policy.is_denied(host):
            title = normalize_text(hit.title, 200) or host
            snippet = normalize_text(hit.snippet, MAX_SNIPPET_CHARACTERS)
            yield SearchHit(title, service.ctx.mask(str(url)), snippet, normalize_text(hit.date, 40))
