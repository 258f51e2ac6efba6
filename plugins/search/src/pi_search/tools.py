"""The `find`, `grep` and `multi_grep` tools."""

import contextlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from pi import Context, Effect, Tool, tool
from pi_search.scope import get_static_prefix, parse_constraints, resolve_scope
lazy from pi_search.file_search import search_names
lazy from pi_search.pagination import Results, render_page
lazy from pi_search.text_search import search_lines

Limit = Annotated[int, Meta(ge=1, le=2000)]
ContextLines = Annotated[int, Meta(ge=0, le=100)]
Pattern = Annotated[str, Meta(min_length=1)]
SearchPath = Annotated[str, "A file, directory or glob"]
Exclude = Annotated[list[str] | None, "Globs or directories to exclude"]


async def grep(
    ctx: Context,
    pattern: Pattern,
    path: SearchPath = ".",
    glob: str | None = None,
    exclude: Exclude = None,
    literal: bool = False,
    ignore_case: bool = False,
    case_sensitive: bool = False,
    context: ContextLines = 0,
    limit: Limit = 20,
    cursor: str | None = None,
) -> str:
    """Search file contents for a regex. Case matters only if the pattern has a capital. Ignored files are skipped."""

    async def start_search() -> Results:
        scope = resolve_scope(ctx, path, [glob] if glob else [], exclude or [])
        case_mode = False if case_sensitive else ignore_case or None
        return await search_lines(ctx, [pattern], scope, literal=literal, ignore_case=case_mode, context=context)

    return await render_page(ctx, ("grep", pattern), start_search, limit, cursor)


async def multi_grep(
    ctx: Context,
    patterns: Annotated[list[Pattern], Meta(min_length=1, max_length=500)],
    constraints: Annotated[str, "As in: *.{ts,tsx} src/ !test/"] = "",
    context: ContextLines = 0,
    limit: Limit = 20,
    cursor: str | None = None,
) -> str:
    """Search file contents for any of several literal texts, such as the spellings of one name."""

    async def start_search() -> Results:
        scope = resolve_scope(ctx, ".", parse_constraints(ctx, constraints), [])
        return await search_lines(ctx, patterns, scope, literal=True, ignore_case=None, context=context)

    return await render_page(ctx, ("multi_grep", *patterns), start_search, limit, cursor)


async def find(
    ctx: Context,
    pattern: Annotated[str, "A glob, or words that must all be in the path"],
    path: SearchPath = ".",
    exclude: Exclude = None,
    limit: Limit = 30,
    cursor: str | None = None,
) -> str:
    """Find files and directories by path, best first. Skips ignored files."""

    async def start_search() -> Results:
        return await search_names(ctx, pattern, resolve_scope(ctx, path, [], exclude or []))

    return await render_page(ctx, ("find", pattern), start_search, limit, cursor)


def _coerce_lists(args: dict[str, Any]) -> dict[str, Any]:
    """Coerce the list parameters in `args`, which models also send as a single item or as a JSON string."""
    for key in ("exclude", "patterns"):
        text = args.get(key)
        if isinstance(text, str):
            args[key] = [text]
            if text.startswith('["'):
                with contextlib.suppress(ValueError):
                    args[key] = json.loads(text)
    return args


def _get_read_effects(args: Mapping[str, Any]) -> list[Effect]:
    return [Effect("read", get_static_prefix(args.get("path", ".")))]


def create_search_tools(*, override: bool) -> list[Tool]:
    create_tool = partial(
        tool, read_only=True, camel_case=True, prepare=_coerce_lists, effects=_get_read_effects, override=override
    )
    names = ("find", "grep", "multi_grep") if override else ("fffind", "ffgrep", "fff-multi-grep")
    guidance = f"Look for files and text with {names[0]} and {names[1]}, not through bash."
    return [
        create_tool(find, name=names[0]),
        create_tool(grep, name=names[1], guidance=guidance),
        create_tool(multi_grep, name=names[2]),
    ]
