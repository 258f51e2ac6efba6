"""Pagination of search results. A cursor keeps its ranking, so that no result is skipped or repeated."""

import os
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from pi import Context, PiError

MAX_CURSORS = 50


class Page(NamedTuple):
    """The output lines and notes of one page, and the results that follow it."""

    lines: list[str]
    notes: list[str]
    next_results: Results | None = None
    remaining_summary: str = ""
    """A short description of `next_results`."""


class Results(Protocol):
    """Search results that can be read one page at a time."""

    async def read_page(self, ctx: Context, limit: int) -> Page: ...


class _CursorStore:
    """The query and remaining results of each cursor in a session."""

    def __init__(self) -> None:
        self.by_id: dict[str, tuple[object, Results]] = {}


async def render_page(
    ctx: Context, query: object, start_search: Callable[[], Awaitable[Results]], limit: int, cursor: str | None
) -> str:
    """Return the first page of `start_search()` or, with `cursor`, the next page of the same `query`."""
    cursors = ctx.state(_CursorStore).by_id
    if not cursor:
        results = await start_search()
    elif cursor in cursors and cursors[cursor][0] == query:
        results = cursors[cursor][1]
    else:
        raise PiError(f"The cursor {cursor!r} has expired or belongs to another pattern. Search again without it.")
    lines, notes, next_results, remaining_summary = await results.read_page(ctx, limit)
    if next_results:
        cursor_id = _generate_cursor_id()
        cursors[cursor_id] = (query, next_results)
        if len(cursors) > MAX_CURSORS:
            del cursors[next(iter(cursors))]
        notes = [
            *notes,
            f'[Partial: {remaining_summary}. For the next page, repeat the call with cursor="{cursor_id}".]',
        ]
    return "\n".join([*(lines or ["No matches."]), *notes])


def _generate_cursor_id() -> str:
    return f"c{os.urandom(3).hex()}"


def get_page_limits(ctx: Context) -> tuple[int, int]:
    """Return the maximum bytes and lines of a page, which leave a margin for its notes."""
    return ctx.output_limit.bytes * 9 // 10, ctx.output_limit.lines - 10
