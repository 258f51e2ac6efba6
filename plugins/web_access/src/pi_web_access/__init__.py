"""Web search and fetch tools, with full results stored beside the session."""

from collections.abc import Iterable

from pi import Command, Context, CustomMessage, Renderer, Tool, ToolResultMessage, hookimpl
from pi_web_access import hookspecs
from pi_web_access.settings import WebSettings, get_web_settings
lazy from pi_web_access.credentials import get_secret_keys
lazy from pi_web_access.search.builtin import PROVIDERS
lazy from pi_web_access.search.service import SearchProvider
lazy from pi_web_access.status import format_status
lazy from pi_web_access.store import inherit_results
lazy from pi_web_access.tools import create_tools


@hookimpl
def pi_hookspecs() -> list[object]:
    return [hookspecs]


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"web": WebSettings}


@hookimpl
def pi_tools(ctx: Context) -> list[Tool]:
    return create_tools(is_always_active=get_web_settings(ctx).activation == "always")


@hookimpl
def pi_commands() -> list[Command]:
    async def show_status(arguments: str, ctx: Context) -> None:
        ctx.ui.show(await format_status(ctx))

    return [Command("web", "Show search providers, optional programs and stored web results", show_status)]


@hookimpl
def pi_renderers() -> list[Renderer]:
    def render_summary(message: ToolResultMessage | CustomMessage, is_expanded: bool) -> object:
        if is_expanded or not isinstance(message.details, dict):
            return None
        return message.details.get("brief")

    return [
        Renderer(name, render_summary) for name in ("web_search", "fetch_content", "get_search_content", "source_check")
    ]


@hookimpl
def pi_secrets(ctx: Context) -> Iterable[str]:
    return get_secret_keys(ctx)


@hookimpl
async def pi_session(ctx: Context) -> None:
    if ctx.session.log.header.parent_session or ctx.session.path is None:
        await inherit_results(ctx)


@hookimpl(tryfirst=True)
def pi_web_search_providers() -> Iterable[SearchProvider]:
    return PROVIDERS
