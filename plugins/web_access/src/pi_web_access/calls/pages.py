"""Concurrent fetching of several pages, in which a failure affects only its own page."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from pi import Context, PiError
from pi.utils import describe_error, truncate_text
from pi_web_access.document import Document, FetchError
from pi_web_access.sources.fetcher import fetch_document
from pi_web_access.store import StoredItem

MAX_CONCURRENCY = 10


class FetchedPage(NamedTuple):
    """The document fetched from one URL, or the error."""

    requested_url: str
    document: Document | None
    error: str | None = None

    @property
    def item(self) -> StoredItem:
        if self.document is None:
            return StoredItem("page", self.requested_url, "", self.error)
        return StoredItem("page", self.requested_url, self.document.text, url=self.document.url)


async def fetch_pages(
    targets: Sequence[str], fetch_target: Callable[[str], Awaitable[Document]], ctx: Context
) -> list[FetchedPage]:
    semaphore = asyncio.Semaphore(MAX_CONCURRENCY)

    async def fetch_or_record_error(target: str) -> FetchedPage:
        try:
            async with semaphore:
                return FetchedPage(ctx.mask(target), await fetch_target(target))
        except (PiError, OSError) as error:
            return FetchedPage(ctx.mask(target), None, truncate_text(ctx.mask(describe_error(error)), 600))

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(fetch_or_record_error(target)) for target in targets]
    return [task.result() for task in tasks]


async def fetch_hits(urls: Sequence[str], ctx: Context) -> list[FetchedPage]:
    """Fetch the `urls` of search hits, without cloning. The gates evaluate each, as the call did not declare them."""

    async def fetch_if_allowed(url: str) -> Document:
        if not await ctx.may_fetch(url):
            raise FetchError("The permissions do not allow this URL without approval.")
        return await fetch_document(url, ctx, cloning="never")

    return await fetch_pages(urls, fetch_if_allowed, ctx)
