"""Ranked path completion for the text after `@`."""

import asyncio
import time

from pi import Context
from pi.search import FileSearch
from pi_search.file_search import rank_groups
from pi_search.fuzzy import filter_paths, sort_by_relevance
from pi_search.ranking import get_changed_files

MAX_COMPLETIONS = 50
_CACHE_TTL_SECONDS = 5
_LISTING_TIMEOUT_SECONDS = 3


class _ListingCache:
    """Caches the project's paths and Git status between keystrokes."""

    def __init__(self) -> None:
        self._task: asyncio.Task[tuple[list[str], set[str]]] | None = None
        self._created_at = 0.0
        self._message_count = 0

    async def get_listing(self, ctx: Context) -> tuple[list[str], set[str]]:
        now = time.monotonic()
        message_count = len(ctx.session.messages)
        if self._task is None or now > self._created_at + _CACHE_TTL_SECONDS or message_count != self._message_count:
            self._task = ctx.spawn(_list_project_paths(ctx))
            self._created_at = now
            self._message_count = message_count
        return await asyncio.shield(self._task)  # the next keystroke cancels this call but reuses the task


async def _list_project_paths(ctx: Context) -> tuple[list[str], set[str]]:
    search = FileSearch(ctx, ctx.cwd, timeout_seconds=_LISTING_TIMEOUT_SECONDS)
    return await asyncio.gather(search.list_names(include_directories=True), get_changed_files(ctx, ctx.cwd))


async def complete_path(query: str, ctx: Context) -> list[str] | None:
    """Return the ranked completions of `query`, or `None` to let the editor complete an external or ignored path."""
    if query.startswith(("/", "~", "../")):
        return None
    names, changed_paths = await ctx.state(_ListingCache).get_listing(ctx)
    query = query.removeprefix("./")
    if query.endswith("/") and query in names:
        descendants = (name for name in names if name.startswith(query) and name != query)
        groups: tuple[list[str], ...] = (sorted(descendants, key=lambda name: (name.rstrip("/").count("/"), name)),)
    else:
        groups = await asyncio.to_thread(lambda: sort_by_relevance(query, filter_paths(query, names)))
    return rank_groups(ctx, ctx.cwd, groups, changed_paths)[:MAX_COMPLETIONS] or None
