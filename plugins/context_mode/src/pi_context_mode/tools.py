"""Tool definitions and their declared effects. The implementations are imported on first use."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from pi import Context, Effect, PiError, ToolResult, tool
from pi_context_mode.parameters import BatchCommand, Language
lazy from pi_context_mode.documents import index_document, index_page
lazy from pi_context_mode.execution import execute_batch, execute_code
lazy from pi_context_mode.maintenance import format_stats, purge_index, run_diagnostics
lazy from pi_context_mode.search import search_index

Timeout = Annotated[Annotated[float, Meta(gt=0)] | None, "Milliseconds"]
Intent = Annotated[str | None, "Keywords to look for if the output is long"]
Queries = Annotated[list[str], Meta(max_length=20)]


def _get_code_effects(args: Mapping[str, Any]) -> list[Effect]:
    kind: Literal["shell", "code"] = "shell" if args["language"] == "shell" else "code"
    return [Effect(kind, args["code"], Path(args.get("cwd", ".")))]


def _get_batch_effects(args: Mapping[str, Any]) -> Iterator[Effect]:
    return (Effect("shell", batch_command["command"], Path(args.get("cwd", "."))) for batch_command in args["commands"])


async def _resolve_readable_path(ctx: Context, path: str) -> Path:
    """Resolve `path` if `read` may read it. The gates have evaluated its effect, but not rules specific to `read`."""
    if not await ctx.may_read(path):
        raise PiError(f"Denied: the read tool may not read {path} without approval, so this tool may not either.")
    return ctx.resolve(path)


@tool(
    effects=_get_code_effects,
    guidance="For long logs, data or web pages, prefer the ctx_ tools: they index the bulk and return what you need.",
)
async def ctx_execute(
    ctx: Context, language: Language, code: str, timeout: Timeout = None, cwd: str | None = None, intent: Intent = None
) -> ToolResult:
    """Run code and get what it prints. Long output is indexed for ctx_search, and only matching parts come back."""
    return await execute_code(ctx, language, code, timeout_ms=timeout, cwd=cwd, intent=intent)


@tool(effects=_get_code_effects, reads="path")
async def ctx_execute_file(
    ctx: Context, path: str, language: Language, code: str, timeout: Timeout = None, intent: Intent = None
) -> ToolResult:
    """Like ctx_execute, with a file's text in the variable FILE_CONTENT."""
    return await execute_code(
        ctx, language, code, timeout_ms=timeout, intent=intent, file=await _resolve_readable_path(ctx, path)
    )


@tool(effects=_get_batch_effects)
async def ctx_batch_execute(
    ctx: Context,
    commands: Annotated[list[BatchCommand], Meta(min_length=1, max_length=50)],
    queries: Queries,
    timeout: Timeout = None,
    cwd: str | None = None,
    concurrency: Annotated[int, Meta(ge=1, le=8)] = 1,
) -> ToolResult:
    """Run shell commands, index their output, and search it for each query."""
    return await execute_batch(ctx, commands, queries, timeout, cwd, concurrency)


@tool(reads="path")
async def ctx_index(
    ctx: Context, content: str | None = None, path: str | None = None, source: str | None = None
) -> ToolResult:
    """Index a text or a file under the label `source`, replacing what had that label."""
    return await index_document(ctx, content, await _resolve_readable_path(ctx, path) if path else None, source)


@tool(read_only=True)
async def ctx_search(
    ctx: Context, queries: Queries, source: str | None = None, limit: Annotated[int, Meta(ge=1, le=20)] = 3
) -> ToolResult:
    """Search indexed text by keywords. `source` is a label or part of one."""
    return await search_index(ctx, queries, source, limit)


@tool(fetches="url", parallel=True)
async def ctx_fetch_and_index(
    ctx: Context,
    url: str,
    source: str | None = None,
    force: bool = False,
    ttl: Annotated[Annotated[float, Meta(ge=0)] | None, "Milliseconds for which an indexed copy will do"] = None,
) -> ToolResult:
    """Fetch a web page and index it for ctx_search."""
    return await index_page(ctx, url, source, 0 if force else ttl)


@tool(read_only=True)
async def ctx_stats(ctx: Context) -> str:
    """Bytes kept out of this conversation, and the indexed sources."""
    return await format_stats(ctx)


@tool(read_only=True)
async def ctx_doctor(ctx: Context) -> str:
    """Check the languages and the index."""
    return await run_diagnostics(ctx)


@tool
async def ctx_purge(ctx: Context, confirm: bool) -> str:
    """Delete this project's index."""
    return await purge_index(ctx, confirm)


TOOLS = [
    ctx_execute,
    ctx_execute_file,
    ctx_batch_execute,
    ctx_index,
    ctx_search,
    ctx_fetch_and_index,
    ctx_stats,
    ctx_doctor,
    ctx_purge,
]
