"""The public API for other plugins: the URL fetcher, and the types for writing a search provider."""

from pi import Context
from pi_web_access.document import Document, FetchError, untrusted
from pi_web_access.search.service import SearchProvider, Service
from pi_web_access.search.types import SearchError, SearchHit, SearchRequest
from pi_web_access.sources.fetcher import fetch_document

__all__ = [
    "Document",
    "FetchError",
    "SearchError",
    "SearchHit",
    "SearchProvider",
    "SearchRequest",
    "Service",
    "fetch_markdown",
    "untrusted",
]


async def fetch_markdown(url: str, ctx: Context) -> Document:
    """Fetch `url` as `fetch_content` does, under the user's `[web]` settings, without storing the result.

    The calling tool must declare the URL with `fetches=`. Every failure raises `FetchError`.
    """
    document = await fetch_document(url, ctx)
    if document.images:
        raise FetchError("The URL is an image, which has no text.")
    return document
