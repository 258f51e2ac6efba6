"""The implementation of `web_search`."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from pi import Context, PiError, ToolResult
from pi.utils import truncate_text
from pi_web_access import store
from pi_web_access.calls.formatting import OutputBudget, ask_model, build_result, format_continuation_hint
from pi_web_access.calls.pages import FetchedPage, fetch_hits
from pi_web_access.document import untrusted
from pi_web_access.parameters import Recency
from pi_web_access.search.engine import QueryResult, parse_domain_filter, search_all
from pi_web_access.search.types import SearchHit, SearchRequest

MAX_FETCHED_PAGES = 40


def build_search_requests(
    queries: list[str], count: int, recency: Recency | None, domains: list[str] | None, ctx: Context
) -> list[SearchRequest]:
    include, exclude = parse_domain_filter(domains or (), ctx)
    return [SearchRequest(query, count, recency, include, exclude) for query in queries]


def merge_hits(query_results: Sequence[QueryResult]) -> list[SearchHit]:
    """Return the hits without duplicate URLs, interleaved by rank: the first of each query, then the second."""
    hits_by_url: dict[str, SearchHit] = {}
    for hit in filter(None, chain.from_iterable(zip_longest(*(query_result.hits for query_result in query_results)))):
        hits_by_url.setdefault(hit.url.partition("#")[0].rstrip("/"), hit)
    return list(hits_by_url.values())


async def run_search(
    requests: list[SearchRequest], provider: str, include_pages: bool, should_summarize: bool, ctx: Context
) -> ToolResult:
    """Run `requests`, store the hits and, with `include_pages`, their pages, and return the hit lists."""
    query_results = await search_all(requests, provider, ctx)
    texts = [_format_hits(query_result) for query_result in query_results]
    if not any(query_result.provider for query_result in query_results):
        raise PiError("\n\n".join(texts))
    hits = merge_hits(query_results)
    pages = await fetch_hits([hit.url for hit in hits[:MAX_FETCHED_PAGES]], ctx) if include_pages else []
    items = [
        store.StoredItem("query", query_result.query, text)
        for query_result, text in zip(query_results, texts, strict=True)
    ]
    response_id = await store.save_result("web_search", [*items, *(page.item for page in pages)], ctx)
    summary = ""
    if should_summarize and hits:
        source_texts = [
            *texts,
            *(f"URL: {page.requested_url}\n{page.document.text}" for page in pages if page.document),
        ]
        _, summary = await ask_model("Sum up briefly what these results say about the queries.", source_texts, (), ctx)
    page_list = _format_page_list(pages, len(hits)) if pages else ""
    visible_texts = OutputBudget.from_context(ctx, summary + page_list, len(texts)).truncate_all(texts)
    sections = [
        untrusted(visible_text, "a web search")
        + format_continuation_hint(0, len(visible_text), len(text), f"queryIndex={index}")
        for index, (text, visible_text) in enumerate(zip(texts, visible_texts, strict=True))
    ]
    return build_result([summary, *sections, page_list], response_id, "\n".join(map(_summarize_result, query_results)))


def _summarize_result(query_result: QueryResult) -> str:
    hit_summary = [f"{len(query_result.hits)} from {query_result.provider}"] if query_result.hits else []
    return f"{truncate_text(query_result.query, 100)}: {'; '.join([*hit_summary, *query_result.failures])}"


def _format_hits(query_result: QueryResult) -> str:
    lines = [f"Query: {query_result.query}", *(f"Tried {failure}" for failure in query_result.failures)]
    if query_result.hits:
        lines.append(f"Provider: {query_result.provider}")
    for rank, hit in enumerate(query_result.hits, 1):
        date_suffix = f" ({hit.date})" if hit.date else ""
        lines += ["", f"{rank}. {hit.title}{date_suffix}", hit.url, hit.snippet]
    return "\n".join(lines).rstrip()


def _format_page_list(pages: list[FetchedPage], hit_count: int) -> str:
    count_suffix = f" ({len(pages)} of {hit_count})" if hit_count > len(pages) else ""
    lines = [f"Pages for get_search_content, by urlIndex{count_suffix}:"]
    for index, page in enumerate(pages):
        state = f"failed: {truncate_text(page.error, 150)}" if page.error else f"{len(page.item.text)} characters"
        lines.append(f"[{index}] {truncate_text(page.requested_url, 150)}, {state}")
    return "\n".join(lines)
