"""The implementation of `source_check`."""

import asyncio
import hashlib
from typing import Literal

import msgspec
from msgspec import Struct

from pi import Context, PiError, ToolResult
from pi.utils import encode_json, truncate_text
from pi_web_access import store
from pi_web_access.calls.formatting import OutputBudget, build_result
from pi_web_access.calls.pages import FetchedPage, fetch_hits
from pi_web_access.calls.search import merge_hits
from pi_web_access.document import untrusted
from pi_web_access.net.url_policy import reject_secrets
from pi_web_access.search.engine import search_all
from pi_web_access.search.types import SearchHit, SearchRequest
from pi_web_access.text.sentences import find_best_sentences

MAX_SOURCES = 20
MAX_FETCHED_PAGES = 5
PASSAGES_PER_SOURCE = 3
MAX_QUOTE_CHARACTERS = 400
MAX_INLINE_CHARACTERS = 4000


class Source(Struct, rename="camel"):
    """A search hit in a report, with the outcome of fetching it."""

    rank: int
    url: str
    title: str
    fetched_at: str | None = None
    sha256: str | None = None
    """The hash of the stored text, encoded as UTF-8."""
    error: str | None = None


class Passage(Struct):
    """A sentence that shares terms with the claim, with its offsets in the page or snippet."""

    id: str
    rank: int
    """The rank of its source."""
    text: str
    origin: Literal["page", "snippet"]
    start: int
    end: int


class Report(Struct):
    """The stored result of `source_check`."""

    claim: str
    status: Literal["unclear", "missing-evidence"]
    sources: list[Source]
    passages: list[Passage]
    errors: list[str]


async def check_claim(
    claim: str, requests: list[SearchRequest], provider: str, include_pages: bool, ctx: Context
) -> ToolResult:
    """Search for `requests`, store a report of the passages relevant to `claim`, and return its summary."""
    reject_secrets(ctx, "claim", claim)
    query_results = await search_all(requests, provider, ctx)
    errors = [
        f"{truncate_text(query_result.query, 80)}: {failure}"
        for query_result in query_results
        for failure in query_result.failures
    ]
    # A failed search must not be reported as missing evidence.
    if not any(query_result.provider for query_result in query_results):
        raise PiError("\n".join(errors))
    hits = merge_hits(query_results)[:MAX_SOURCES]
    pages = await fetch_hits([hit.url for hit in hits[:MAX_FETCHED_PAGES]], ctx) if include_pages else []
    report = await asyncio.to_thread(_build_report, claim, hits, pages, errors)
    text = msgspec.json.format(encode_json(report), indent=1).decode()
    response_id = await store.save_result(
        "source_check", [store.StoredItem("check", claim, text), *(page.item for page in pages)], ctx
    )
    instruction = "Judge these passages yourself." if report.passages else "No passage shares a term with the claim."
    hint = "get_search_content gives the whole report"
    hint += ", and a fetched page with urlIndex = its source's rank - 1." if pages else "."
    inline_report = untrusted(OutputBudget.from_context(ctx).limit.head(_format_inline_report(report)), "the web")
    brief = f"Sources: {len(hits)}. Passages: {len(report.passages)}."
    return build_result(
        [f"Status: {report.status}. {instruction}", inline_report, hint], response_id, brief, status=report.status
    )


def _build_report(claim: str, hits: list[SearchHit], pages: list[FetchedPage], errors: list[str]) -> Report:
    sources = []
    scored_passages = []
    for rank, hit in enumerate(hits, 1):
        source = Source(rank, hit.url, hit.title)
        sources.append(source)
        texts: dict[Literal["page", "snippet"], str] = {}
        if rank <= len(pages):
            _, document, source.error = pages[rank - 1]
            if document:
                source.fetched_at = store.get_timestamp()
                source.sha256 = hashlib.sha256(document.text.encode()).hexdigest()
                texts["page"] = document.text
        for origin, text in (*texts.items(), ("snippet", hit.snippet)):
            if sentences := find_best_sentences(text, claim, PASSAGES_PER_SOURCE):
                for number, (shared_term_count, start, end) in enumerate(sentences, 1):
                    scored_passages.append(
                        (shared_term_count, Passage(f"{rank}.{number}", rank, text[start:end], origin, start, end))
                    )
                break
    passages = [passage for _, passage in sorted(scored_passages, key=lambda scored_passage: -scored_passage[0])]
    return Report(claim, "unclear" if passages else "missing-evidence", sources, passages, errors)


def _format_inline_report(report: Report) -> str:
    lines = []
    remaining_characters = MAX_INLINE_CHARACTERS
    for passage in report.passages:
        quote = " ".join(passage.text.split())
        if len(quote) > MAX_QUOTE_CHARACTERS:
            quote = f"{quote[: MAX_QUOTE_CHARACTERS - 1]}…"
        remaining_characters -= len(quote)
        if remaining_characters < 0:
            break
        lines.append(f"[{passage.id}] ({passage.origin} {passage.start}-{passage.end}) {quote}")
    lines = [f"Passages, {len(lines)} of {len(report.passages)}, as [source.number]:", *lines, "", "Sources:"]
    for source in report.sources:
        error_suffix = f" Not fetched: {source.error}" if source.error else ""
        lines.append(f"{source.rank}. {source.title} {source.url}{error_suffix}")
    return "\n".join([*lines, *(f"Tried {error}" for error in report.errors)])
