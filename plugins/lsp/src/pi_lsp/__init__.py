"""Diagnostics and navigation from language servers."""

from collections.abc import AsyncIterator

from pi import Command, Context, Input, Text, Tool, ToolCall, ToolResult, hookimpl, replace
from pi.model import get_blocks
from pi.utils import describe_error
from pi_lsp.pool import close_pool, get_pool, has_servers
from pi_lsp.settings import LspSettings
lazy from pi_lsp.command import run_lsp_command
lazy from pi_lsp.diagnostics import check_changed_files
lazy from pi_lsp.tools import TOOLS
lazy from pi_lsp.tracker import DiagnosticsTracker


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"lsp": LspSettings}


@hookimpl
async def pi_session(ctx: Context) -> AsyncIterator[None]:
    yield
    if ctx.session.parent is None:
        await close_pool(ctx)


@hookimpl
def pi_tools(ctx: Context) -> list[Tool] | None:
    if get_pool(ctx).config.entries:
        return TOOLS
    return None


@hookimpl
def pi_commands() -> list[Command]:

    description = "Show or restart the language servers"
    return [Command("lsp", description, run_lsp_command, "[restart]", complete=lambda *_: ["restart"])]


@hookimpl(trylast=True)
async def pi_input(input: Input, ctx: Context) -> None:
    """Send the diagnostics that arrived while the session was idle along with the prompt."""
    if has_servers(ctx) and not input.handled and not ctx.session.busy:
        await ctx.state(DiagnosticsTracker).send_updates(ctx)


@hookimpl
async def pi_tool_result(call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
    written_paths = [effect.path for effect in call.effects if effect.kind == "write" and effect.path]
    if result.is_error or not written_paths:
        return None
    try:
        if not get_pool(ctx).config.entries:
            return None

        report = await check_changed_files(ctx, call, written_paths)
    except Exception as error:  # a failure in this hook would withhold the result of an edit that was made
        report = f"[lsp] Not checked: {describe_error(error)}"
    return replace(result, content=[*get_blocks(result.content), Text(report)]) if report else None
