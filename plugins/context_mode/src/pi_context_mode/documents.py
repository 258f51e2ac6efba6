"""Indexing a text, a file or a web page."""

import asyncio
import time
from pathlib import Path

lazy from pi_web_access.api import fetch_markdown, untrusted

from pi import Context, PiError, ToolResult, read_text
from pi.utils import replace_surrogates, truncate_text
from pi_context_mode.search import create_measured_result
from pi_context_mode.settings import get_settings
from pi_context_mode.store import (
    WEB_STAMP_PREFIX,
    compute_checksum,
    describe_source,
    index_text,
    normalize_label,
    run_with_index,
)

MARKDOWN_SUFFIXES = (".md", ".mdx", ".markdown")
PREVIEW_CHARACTERS = 1000


async def index_document(ctx: Context, content: str | None, file: Path | None, source: str | None) -> ToolResult:
    """Index either `content` or `file` under the label `source`."""
    if bool(content) == bool(file):
        raise PiError("Expected either content or path, but not both.")
    if file:
        text = await asyncio.to_thread(read_text, file)
        if "\0" in text[:4096]:
            raise PiError(f"{file} is a binary file.")
        name = str(file.relative_to(ctx.cwd) if file.is_relative_to(ctx.cwd) else file)
        is_markdown = file.suffix.lower() in MARKDOWN_SUFFIXES
        produced_bytes = len(text.encode())
    else:
        text = replace_surrogates(content or "").replace("\r\n", "\n")
        name = f"text:{compute_checksum(text)}"
        is_markdown = True
        produced_bytes = 0  # the model wrote `content`, so it is already in the context window
    indexed_source = await index_text(ctx, normalize_label(ctx, source or name), text, is_markdown=is_markdown)
    return create_measured_result(
        f"Indexed as {describe_source(indexed_source)} for ctx_search.", produced_bytes, sources=[indexed_source.name]
    )


async def index_page(ctx: Context, url: str, source: str | None, ttl_ms: float | None) -> ToolResult:
    """Fetch and index `url`, unless its indexed copy is newer than `ttl_ms`, which defaults to the setting."""
    label = normalize_label(ctx, source or url)
    stamp = WEB_STAMP_PREFIX + normalize_label(ctx, url)
    ttl_seconds = get_settings(ctx).fetch_cache_hours * 3600 if ttl_ms is None else ttl_ms / 1000
    cached_source = await run_with_index(ctx, lambda index: index.source(label))
    if cached_source and cached_source.stamp == stamp:
        age_seconds = time.time() - cached_source.updated_at
        if 0 <= age_seconds < ttl_seconds:
            text = f"Already indexed as {describe_source(cached_source)}, {age_seconds // 60:.0f} minutes ago."
            return create_measured_result(f"{text} `force` fetches it again.", 0, sources=[label])
    page = await fetch_markdown(url, ctx)
    indexed_source = await index_text(ctx, label, page.text, is_markdown=True, stamp=stamp)
    preview = untrusted(truncate_text(f"{page.title}\n\n{page.text}".strip(), PREVIEW_CHARACTERS), page.url)
    header = f"Indexed as {describe_source(indexed_source)} for ctx_search. {page.note}".strip()
    return create_measured_result(f"{header}\n\n{preview}", len(page.text.encode()), sources=[label])
