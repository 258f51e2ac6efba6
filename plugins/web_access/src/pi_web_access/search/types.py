"""The request, result and error types of search providers."""

from typing import Literal

from msgspec import Struct

from pi import PiError


class SearchError(PiError):
    """A search provider failed."""


class SearchRequest(Struct, frozen=True):
    """One query, with its result count and filters."""

    query: str
    count: int = 5
    recency: Literal["day", "week", "month", "year"] | None = None
    include: tuple[str, ...] = ()
    """The allowed domains. The plugin also applies `include`, `exclude` and `count` to the returned hits."""
    exclude: tuple[str, ...] = ()

    def format_with_site_operators(self, negation: str = "-") -> str:
        """Return the query with the domains appended as `site:` operators. `negation` prefixes the excluded ones."""
        included_sites = " OR ".join(f"site:{domain}" for domain in self.include)
        return " ".join(
            filter(None, (self.query, included_sites, *(f"{negation}site:{domain}" for domain in self.exclude)))
        )


class SearchHit(Struct, frozen=True):
    """One search result. All fields are plain text."""

    title: str
    url: str
    snippet: str = ""
    date: str = ""
