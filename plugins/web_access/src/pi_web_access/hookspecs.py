"""The hook through which other plugins add search providers."""

from collections.abc import Iterable

from pi import Context, hookspec
lazy from pi_web_access.search.service import SearchProvider


@hookspec
def pi_web_search_providers(ctx: Context) -> Iterable[SearchProvider] | None:
    """Return search providers. Mark it `@hookimpl(optionalhook=True)` so that your plugin loads without this one."""
