"""Tool definitions. The implementations are in `calls`, and are imported on first use."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from pi import Context, Effect, PiError, Tool, ToolResult, tool
from pi_web_access.parameters import FindMode, Recency, parse_local_path
lazy from pi_web_access.calls.check import check_claim
lazy from pi_web_access.calls.fetch import fetch_targets
lazy from pi_web_access.calls.read import Selector, find_in_result, read_page
lazy from pi_web_access.calls.search import build_search_requests, run_search
lazy from pi_web_access.sources.frames import FrameSelection

Query = Annotated[str, Meta(max_length=2000)]
Queries = Annotated[list[Query], Meta(max_length=8)]
Urls = Annotated[list[str], Meta(max_length=10)]
ResultCount = Annotated[int, Meta(ge=1, le=20)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
Domains = Annotated[list[str], Meta(max_length=50, description="Hosts to keep to; -host leaves one out")]
Needles = Annotated[list[Annotated[str, Meta(max_length=500)]], Meta(max_length=20)]
FetchMode = Literal["readable", "raw", "answer"]


def create_tools(*, is_always_active: bool) -> list[Tool]:
    """Return the web tools. Unless `is_always_active`, they are inactive until the added `web_enable` is called."""

    def create_tool(function: Callable[..., object], **options: Any) -> Tool:
        return tool(
            function,
            read_only=True,
            paged=True,
            camel_case=True,
            active=is_always_active,
            prepare=_normalize_arguments,
            **options,
        )

    tools = [
        create_tool(web_search),
        create_tool(fetch_content, effects=_get_fetch_effects),
        create_tool(get_search_content),
        create_tool(source_check),
    ]
    return tools if is_always_active else [tool(web_enable, read_only=True), *tools]


async def web_enable(ctx: Context) -> str:
    """Load the tools to search the web and to read URLs, PDFs, GitHub repositories and videos."""
    names = [function.__name__ for function in (web_search, fetch_content, get_search_content, source_check)]
    ctx.activate(*(name for name in names if name in ctx.all_tools))
    active_names = [name for name in names if name in ctx.active_tools]
    if not active_names:
        raise PiError("The web tools are disabled in this session.")
    return f"Now available: {', '.join(active_names)}."


async def web_search(
    ctx: Context,
    query: Query | None = None,
    queries: Queries | None = None,
    num_results: ResultCount = 5,
    recency_filter: Recency | None = None,
    domain_filter: Domains | None = None,
    provider: str = "auto",
    include_content: Annotated[bool | None, "Also fetch and store the pages"] = None,
    workflow: Literal["none", "auto-summary"] = "none",
) -> ToolResult:
    """Search the web with a query, or with several from different angles."""
    requests = build_search_requests(
        _merge_arguments("query", query, queries), num_results, recency_filter, domain_filter, ctx
    )
    return await run_search(requests, provider, bool(include_content), workflow == "auto-summary", ctx)


async def fetch_content(
    ctx: Context,
    url: str | None = None,
    urls: Urls | None = None,
    mode: Annotated[FetchMode, "raw: the body as sent; answer: only a model's answer to `prompt`"] = "readable",
    prompt: str | None = None,
    timestamp: Annotated[str | None, "For video stills: 85, 1:25 or 1:25-2:00"] = None,
    frames: Annotated[int, Meta(ge=1, le=12)] | None = None,
    force_clone: Annotated[bool | None, "Clone a repository however large"] = None,
) -> ToolResult:
    """Read pages as Markdown, PDFs, images, GitHub repositories, issues and pull requests, YouTube captions, or \
stills of a video, which may be a local path."""
    if mode == "answer" and not (prompt and prompt.strip()):
        raise PiError("The answer mode needs a `prompt`.")
    frame_selection = FrameSelection.parse(timestamp, frames) if timestamp or frames else None
    if frame_selection and mode == "raw":
        raise PiError("The raw mode returns no frames. Omit `mode`, or `timestamp` and `frames`.")
    question = prompt if mode == "answer" else None
    return await fetch_targets(
        _merge_arguments("url", url, urls), mode == "raw", question, frame_selection, bool(force_clone), ctx
    )


def get_search_content(
    ctx: Context,
    response_id: str,
    query: str | None = None,
    query_index: NonNegativeInt | None = None,
    url: str | None = None,
    url_index: NonNegativeInt | None = None,
    offset: Annotated[NonNegativeInt, "In characters"] = 0,
    limit: Annotated[int, Meta(ge=1)] | None = None,
    find_text: Annotated[Needles | None, "Show the places that hold these, in place of a page"] = None,
    find_mode: FindMode = "case-insensitive",
) -> ToolResult:
    """Page through, or find text in, the stored result of a web tool. If it has several items, select one."""
    selector = Selector(query, query_index, url, url_index)
    if needles := [needle for needle in find_text or () if needle.strip()]:
        return find_in_result(response_id, selector, needles, find_mode, ctx)
    return read_page(response_id, selector, offset, limit, ctx)


async def source_check(
    ctx: Context,
    claim: Query,
    queries: Queries | None = None,
    fetch_content: Annotated[bool | None, "Quote the first five pages, not only snippets"] = None,
    num_results: ResultCount = 5,
    recency_filter: Recency | None = None,
    domain_filter: Domains | None = None,
    provider: str = "auto",
) -> ToolResult:
    """Find passages on the web that bear on a claim, with their sources. It gives no verdict: judge them yourself."""
    if not claim.strip():
        raise PiError("The `claim` is empty.")
    search_queries = _merge_arguments("query", None if any(map(str.strip, queries or ())) else claim, queries)
    requests = build_search_requests(search_queries, num_results, recency_filter, domain_filter, ctx)
    return await check_claim(claim, requests, provider, bool(fetch_content), ctx)


def _merge_arguments(name: str, single_value: str | None, list_value: list[str] | None) -> list[str]:
    if values := list(dict.fromkeys(filter(None, map(str.strip, (single_value or "", *(list_value or ())))))):
        return values
    raise PiError(f"Expected a `{name}` or a list of them.")


def _normalize_arguments(args: dict[str, Any]) -> dict[str, Any]:
    """Fix common model errors: a list sent as a string, a numeric `timestamp`, and `""` for an omitted value."""
    args = {key: value for key, value in args.items() if value != "" or key in ("claim", "responseId")}
    for key in ("queries", "urls", "domainFilter", "findText"):
        if isinstance(text := args.get(key), str):
            args[key] = [text]
            with contextlib.suppress(ValueError, RecursionError):
                parsed = json.loads(text) if key != "findText" else None  # `findText` may search for literal JSON
                args[key] = parsed if isinstance(parsed, list) else [text]
    if isinstance(args.get("timestamp"), int | float):
        args["timestamp"] = str(args["timestamp"])
    return args


def _get_fetch_effects(args: Mapping[str, Any]) -> Iterator[Effect]:
    for target in filter(None, map(str.strip, (args.get("url", ""), *args.get("urls", ())))):
        path = parse_local_path(target)
        yield Effect("read", path) if path else Effect("url", target)
