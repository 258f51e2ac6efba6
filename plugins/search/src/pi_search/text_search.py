"""Text search in two phases: rank the matching files, then read only as many as one page needs."""

import contextlib
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from typing import NamedTuple

from pi import Context
from pi.search import InvalidRegexError, SearchMatch, TextSearch
from pi.utils import format_count
from pi_search.pagination import Page, get_page_limits
from pi_search.ranking import get_changed_files, promote_active_files
from pi_search.scope import Scope
from pi_search.settings import get_timeout

_FILES_PER_BATCH = 100


class TextResults(NamedTuple):
    """The ranked files of a text search, and the position at which the next page starts."""

    create_search: Callable[[Context], TextSearch]
    context: int
    notes: list[str]
    files: list[str]
    start_file_index: int = 0
    start_line: int = 0

    async def read_page(self, ctx: Context, limit: int) -> Page:
        search = self.create_search(ctx)
        remaining_bytes, max_lines = get_page_limits(ctx)
        page_hits: list[SearchMatch] = []
        match_count = 0
        next_hit = None
        async with contextlib.aclosing(self._iter_hits(search)) as hits:
            async for hit in hits:
                match_count += hit.is_match
                remaining_bytes -= len(hit.text.encode()) + 10
                if not page_hits or page_hits[-1].name != hit.name:
                    remaining_bytes -= len(search.format_path(hit.name))
                    max_lines -= 2
                if match_count > limit or (page_hits and (remaining_bytes < 0 or len(page_hits) >= max_lines)):
                    next_hit = hit
                    break
                page_hits.append(hit)
        notes = list(dict.fromkeys([*self.notes, *search.notes]))
        if next_hit is None:
            return Page(_format_hits(search, page_hits), notes)
        if match_count > limit:
            next_hit = self._trim_leading_context(page_hits, next_hit)
        index = self.files.index(next_hit.name, self.start_file_index)
        next_results = self._replace(start_file_index=index, start_line=next_hit.line)
        remaining_files = format_count(len(self.files) - index, "file")
        return Page(_format_hits(search, page_hits), notes, next_results, f"more matches in {remaining_files}")

    async def _iter_hits(self, search: TextSearch) -> AsyncGenerator[SearchMatch]:
        for start in range(self.start_file_index, len(self.files), _FILES_PER_BATCH):
            async with contextlib.aclosing(search.iter_matches(self.files[start : start + _FILES_PER_BATCH])) as hits:
                async for hit in hits:
                    if hit.line >= self.start_line or hit.name != self.files[self.start_file_index]:
                        yield hit
            if search.timed_out:
                return

    def _trim_leading_context(self, page_hits: list[SearchMatch], next_hit: SearchMatch) -> SearchMatch:
        """Remove the leading context of the next match from `page_hits`, and return the next page's first line."""
        last_match = next(hit for hit in reversed(page_hits) if hit.is_match)
        while page_hits[-1].name != last_match.name or page_hits[-1].line > last_match.line + self.context:
            next_hit = page_hits.pop()
        return next_hit


def _format_hits(search: TextSearch, hits: list[SearchMatch]) -> list[str]:
    lines = []
    name = None
    for hit in hits:
        if hit.name != name:
            name = hit.name
            lines += ["", search.format_path(name)]
        lines.append(f"{hit.line}{':' if hit.is_match else '-'} {hit.text}")
    return lines[1:]


def _has_capital(patterns: Sequence[str], literal: bool) -> bool:
    """Return whether `patterns` have an uppercase letter, other than in syntax such as `\\S` or `(?P<name>`."""
    text = " ".join(patterns)
    return any(map(str.isupper, text if literal else re.sub(r"\\[pP]\{[^}]*\}|\\.|\(\?P<\w+>", "", text)))


async def search_lines(
    ctx: Context, patterns: Sequence[str], scope: Scope, *, literal: bool, ignore_case: bool | None, context: int
) -> TextResults:
    """Find and rank the files in `scope` that match `patterns`. An `ignore_case` of `None` selects smart case."""
    is_case_insensitive = not _has_capital(patterns, literal) if ignore_case is None else ignore_case
    create_search = partial(
        TextSearch,
        patterns=patterns,
        root=scope.root,
        globs=scope.globs,
        ignore_case=is_case_insensitive,
        literal=literal,
        context=context,
        timeout_seconds=get_timeout(ctx),
    )
    search = create_search(ctx)
    try:
        files = sorted(await search.list_matching_names())
    except InvalidRegexError:
        if literal:
            raise
        literal_results = await search_lines(
            ctx, patterns, scope, literal=True, ignore_case=ignore_case, context=context
        )
        return literal_results._replace(
            notes=["[The pattern is not a valid regex, so it was taken literally.]", *literal_results.notes]
        )
    if not (files or literal) and any(r"\n" in pattern for pattern in patterns):
        return TextResults(
            create_search, context, ["[A pattern matches within one line, never `\\n`.]", *search.notes], files
        )
    if len(files) > 1:
        files = promote_active_files(ctx, search.directory, files, await get_changed_files(ctx, search.directory))
    return TextResults(create_search, context, search.notes, files)
