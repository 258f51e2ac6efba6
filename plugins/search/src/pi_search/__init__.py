"""Ranked file and text search."""

from pi import Context, Flag, Tool, hookimpl
from pi_search.settings import SearchSettings, get_mode
lazy from pi_search.completion import complete_path
lazy from pi_search.tools import create_search_tools


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"search": SearchSettings}


@hookimpl
def pi_flags() -> list[Flag]:
    return [Flag("fff-mode", "Search tools: override, tools-only or tools-and-ui.", default=None)]


@hookimpl
def pi_tools(ctx: Context) -> list[Tool]:
    return create_search_tools(override=get_mode(ctx) == "override")


@hookimpl
async def pi_complete_path(query: str, ctx: Context) -> list[str] | None:
    if get_mode(ctx) == "tools-only":
        return None
    return await complete_path(query, ctx)
