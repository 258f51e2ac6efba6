"""Usage statistics, diagnostics and deletion of the index."""

import sqlite3
from collections import defaultdict
from typing import get_args

from pi_fulltext import Index

from pi import Context, MessageEntry, PiError, ToolResultMessage
from pi.utils import format_count, format_table
from pi_context_mode.languages import find_interpreter
from pi_context_mode.parameters import Language
from pi_context_mode.search import MAX_LISTED_SOURCES
from pi_context_mode.store import describe_source, get_database, run_with_index


async def format_stats(ctx: Context) -> str:
    """Return the bytes that each tool produced and returned on this branch, and the indexed sources."""
    calls_by_tool: defaultdict[str, list[tuple[int, int, int]]] = defaultdict(list)
    for entry in ctx.session.log.find_entries(MessageEntry, "toolResult"):
        match entry.message:
            case ToolResultMessage(tool_name=name, details={"producedBytes": int(produced_bytes)}) as result:
                for row_name in (name, "total"):
                    calls_by_tool[row_name].append((1, produced_bytes, len(result.text.encode())))
    rows = [
        [name, *(f"{sum(column):,}" for column in zip(*calls_by_tool[name], strict=True))]
        for name in sorted(calls_by_tool)
    ]
    table = format_table([["tool", "calls", "bytes produced", "bytes returned"], *rows])
    sources = await run_with_index(ctx, Index.sources)
    return "\n".join(
        [
            table if rows else "No context tool has run in this conversation.",
            f"Sources indexed for this project: {len(sources)}",
            *(f"- {describe_source(source)}" for source in sources[:MAX_LISTED_SOURCES]),
        ]
    )


async def run_diagnostics(ctx: Context) -> str:
    """Return a table of the interpreter paths, the SQLite version and the status of the index."""
    rows = [[language, find_interpreter(language) or "not installed"] for language in get_args(Language)]
    try:
        source_count = await run_with_index(ctx, _verify_and_count_sources)
        database = get_database(ctx)
        state = f"valid, {format_count(source_count, 'source')}, {database.size:,} bytes, in {database.path}"
    except PiError as error:
        state = f"{error} It needs SQLite 3.34 or later, with FTS5."
    return format_table([*rows, ["sqlite", sqlite3.sqlite_version], ["index", state]])


def _verify_and_count_sources(index: Index) -> int:
    index.check()
    return len(index.sources())


async def purge_index(ctx: Context, confirm: bool) -> str:
    if not confirm:
        raise PiError("Nothing was deleted: confirm must be true.")
    size = get_database(ctx).size
    await get_database(ctx).delete()
    return f"Deleted this project's index ({size:,} bytes)."
