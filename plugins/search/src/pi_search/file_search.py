"""Search for files and directories by glob or by words."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pi import Context
from pi.search import FileSearch
from pi_search.fuzzy import filter_paths, sort_by_relevance
from pi_search.pagination import Page, get_page_limits
from pi_search.ranking import get_changed_files, promote_active_files
from pi_search.scope import Scope, is_glob, relativize_glob
from pi_search.settings import get_timeout


class PathResults(NamedTuple):
    """The ranked paths of a file search, and the index at which the next page starts."""

    create_search: Callable[[Context], FileSearch]
    notes: list[str]
    names: list[str]
    start_index: int = 0

    async def read_page(self, ctx: Context, limit: int) -> Page:
        search = self.create_search(ctx)
        remaining_bytes, max_lines = get_page_limits(ctx)
        lines: list[str] = []
        for index in range(self.start_index, len(self.names)):
            if len(lines) >= min(limit, max_lines) or remaining_bytes < 0:
                remaining = f"{len(self.names) - index} more"
                return Page(lines, self.notes + search.notes, self._replace(start_index=index), remaining)
            if await search.can_read(self.names[index]):
                lines.append(search.format_path(self.names[index]))
                remaining_bytes -= len(os.fsencode(lines[-1])) + 1
        return Page(lines, self.notes + search.notes)


def rank_groups(ctx: Context, directory: Path, groups: tuple[list[str], ...], changed_paths: set[str]) -> list[str]:
    return [name for group in groups for name in promote_active_files(ctx, directory, group, changed_paths)]


def _filter_by_glob(search: FileSearch, pattern: str, names: list[str]) -> list[str]:
    """Return the `names` that match the glob `pattern`. If none do, treat brackets literally, as in `app/[id]`."""
    matches = list(filter(search.create_matcher([pattern]), names))
    return matches or [name for name in names if "[" in pattern and pattern.lstrip("/") in name]


async def search_names(ctx: Context, pattern: str, scope: Scope) -> PathResults:
    create_search = partial(FileSearch, root=scope.root, timeout_seconds=get_timeout(ctx))
    pattern = relativize_glob(scope.root, pattern.strip())
    search = create_search(ctx, globs=scope.globs)
    groups: tuple[list[str], ...]
    if is_glob(pattern):
        groups = (
            sorted(
                await search.list_names(
                    include_directories=True, filter_names=partial(_filter_by_glob, search, pattern)
                )
            ),
        )
    else:
        words = pattern.removeprefix("./").removeprefix("/").removeprefix(search.format_path("./"))
        names = await search.list_names(include_directories=True, filter_names=partial(filter_paths, words))
        groups = await asyncio.to_thread(sort_by_relevance, words, names)
    changed_paths = await get_changed_files(ctx, search.directory) if sum(map(len, groups)) > 1 else set()
    return PathResults(create_search, search.notes, rank_groups(ctx, search.directory, groups, changed_paths))
