"""Index search, with results formatted to fit a byte budget."""

from collections.abc import Sequence

from pi_fulltext import Index, Match, excerpt
lazy from pi_web_access.api import untrusted

from pi import Context, PiError, ToolResult
from pi.utils import truncate_text
from pi_context_mode.store import WEB_STAMP_PREFIX, run_with_index

MAX_SEARCH_BYTES = 20_000
MIN_EXCERPT_BYTES = 300
MAX_LISTED_SOURCES = 30


def create_measured_result(
    text: str, produced_bytes: int, *, is_error: bool = False, sources: Sequence[str] = ()
) -> ToolResult:
    """Return a result whose details record `produced_bytes` and `sources` for `ctx_stats`."""
    return ToolResult(text, is_error, {"producedBytes": produced_bytes, "sources": list(sources)})


async def search_index(ctx: Context, queries: list[str], source: str | None, limit: int) -> ToolResult:
    """Return the matches of `queries` in the sources whose label equals or contains `source`."""
    if not any(query.strip() for query in queries):
        raise PiError("Expected at least one query in `queries`.")
    labels = [indexed_source.name for indexed_source in await run_with_index(ctx, Index.sources)]
    if not labels:
        raise PiError("Nothing is indexed for this project. Use ctx_index, ctx_execute or ctx_fetch_and_index first.")
    selected_labels = None
    if source in labels:
        selected_labels = [source]
    elif source:
        selected_labels = [label for label in labels if source.lower() in label.lower()]
        if not selected_labels:
            newest_labels = ", ".join(labels[:MAX_LISTED_SOURCES])
            raise PiError(f"No source label matches {source!r}. The newest are: {newest_labels}")
    return create_measured_result(await format_matches(ctx, queries, selected_labels, limit, MAX_SEARCH_BYTES), 0)


async def format_matches(
    ctx: Context, queries: list[str], sources: Sequence[str] | None, limit: int, max_bytes: int
) -> str:
    """Return up to `limit` matching sections per query, excerpted as needed to total about `max_bytes`."""

    def run_queries(index: Index) -> tuple[list[list[Match]], set[str]]:
        tags = [] if sources is None else [sources]
        results = [index.search(query, limit=limit, tags=tags) for query in queries]
        return results, {source.name for source in index.sources() if source.stamp.startswith(WEB_STAMP_PREFIX)}

    results, web_sources = await run_with_index(ctx, run_queries)
    remaining_bytes = min(max_bytes, ctx.output_limit.bytes * 3 // 4)
    pending_matches = {match for matches in results for match in matches}
    parts = []
    for query, matches in zip(queries, results, strict=True):
        heading = f"## {truncate_text(query, 100)}"
        parts.append(heading if matches else f"{heading}\nNo section matches.")
        for match in matches:
            is_web = match.source in web_sources  # its title is untrusted too, so it goes inside the delimiters
            location = ", ".join(filter(None, [match.source, "" if is_web else match.title, match.note]))
            if match not in pending_matches:
                parts.append(f"[{location}] is shown above.")
                continue
            pending_matches.remove(match)
            # A higher-ranked match may use all of the budget that is not reserved for the pending ones.
            reserved_bytes = len(location + match.title) + 2 * MIN_EXCERPT_BYTES * len(pending_matches)
            excerpt_bytes = max(MIN_EXCERPT_BYTES, remaining_bytes - reserved_bytes)
            text = excerpt(ctx.mask(match.text), query, excerpt_bytes * len(match.text) // len(match.text.encode()))
            if is_web:
                text = untrusted(f"{match.title}\n{text}".lstrip("\n"), match.source)
            parts.append(f"[{location}]\n{text}")
            remaining_bytes -= len(parts[-1].encode())
    return "\n\n".join(parts)
