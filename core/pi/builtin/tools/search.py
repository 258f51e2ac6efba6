"""The `grep`, `find` and `ls` tools."""

import contextlib
import heapq
import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from pi import Context, PiError, tool
lazy from pi.search import FileSearch, SearchMatch, TextSearch

ResultLimit = Annotated[int, Meta(ge=1, le=100_000)]


@tool(read_only=True, active=False, reads="path", camel_case=True)
async def grep(
    ctx: Context,
    pattern: Annotated[str, "A regular expression"],
    path: Annotated[str, "A file or directory"] = ".",
    glob: Annotated[str | None, "Only such files, as in *.{ts,tsx}"] = None,
    ignore_case: bool = False,
    literal: bool = False,
    context: Annotated[int, Meta(ge=0, le=100), "Lines around each match"] = 0,
    limit: ResultLimit = 100,
) -> str:
    """Search the contents of files that are not ignored. Returns path:line: text."""
    root = ctx.resolve(path)
    globs = [glob] if glob else []
    search = TextSearch(ctx, [pattern], root, globs=globs, ignore_case=ignore_case, literal=literal, context=context)
    selected_hits: list[SearchMatch] = []
    match_count = 0
    size = 0
    notes = []
    async with contextlib.aclosing(search.iter_matches()) as hits:
        async for hit in hits:
            match_count += hit.is_match
            if match_count > limit or size > ctx.output_limit.bytes:
                notes.append("[There are more matches. Narrow the search, or raise limit.]")
                break
            selected_hits.append(hit)
            size += len(hit.text)
    lines = [
        f"{search.format_path(hit.name)}{separator}{hit.line}{separator} {hit.text}"
        for hit in sorted(selected_hits)
        for separator in (":" if hit.is_match else "-")
    ]
    return "\n".join([*(lines or ["No matches."]), *notes, *search.notes])


@tool(read_only=True, active=False, reads="path")
async def find(
    ctx: Context, pattern: Annotated[str, "A glob, as in src/**/*.py"], path: str = ".", limit: ResultLimit = 1000
) -> str:
    """Find files and directories that are not ignored, by name."""
    root = _resolve_directory(ctx, path)
    search = FileSearch(
        ctx, root, globs=[pattern.removeprefix(str(root)) if pattern.startswith(f"{root}/") else pattern]
    )
    lines: list[str] = []
    notes = []
    for name in sorted(await search.list_names(include_directories=True)):
        if len(lines) == limit:
            notes.append("[There are more. Narrow the pattern, or raise limit.]")
            break
        if await search.can_read(name):
            lines.append(search.format_path(name))
    return "\n".join([*(lines or ["No matches."]), *notes, *search.notes])


@tool(read_only=True, active=False, reads="path")
def ls(ctx: Context, path: str = ".", limit: ResultLimit = 500) -> str:
    """List a directory, dotfiles included. Directories end with /."""
    with os.scandir(_resolve_directory(ctx, path)) as entries:
        first_entries = heapq.nsmallest(limit + 1, entries, key=lambda entry: (entry.name.lower(), entry.name))
    lines = [f"{entry.name}/" if os.path.isdir(entry) else entry.name for entry in first_entries[:limit]]
    if len(first_entries) > limit:
        lines.append("[There are more. Raise limit.]")
    return "\n".join(lines) or "(The directory is empty.)"


def _resolve_directory(ctx: Context, path: str) -> Path:
    directory = ctx.resolve(path)
    if not directory.is_dir():
        raise PiError(f"{path} is not a directory." if directory.exists() else f"{path} does not exist.")
    return directory
