"""Delegation to agents with enforced roles, and a watchdog.

This module has no lazy imports, because registering a plugin reads all its attributes and would resolve them.
"""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from pi import AssistantMessage, Command, Context, Deny, Resource, Tool, ToolCall, hookimpl
from pi_subagents import hookspecs
from pi_subagents.commands import build_commands
from pi_subagents.session import check_tool_call, close_session, get_continuation, start_session
from pi_subagents.settings import SETTINGS_KEY, SubagentSettings
from pi_subagents.tool_schema import SUBAGENT_TOOL
from pi_subagents.tools import build_parent_tools


@hookimpl
def pi_settings() -> dict[str, type]:
    return {SETTINGS_KEY: SubagentSettings}


@hookimpl
def pi_hookspecs() -> list[object]:
    return [hookspecs]


@hookimpl
def pi_resources() -> list[Resource]:
    return [Resource("skills", Path(__file__).parent / "skills")]


@hookimpl
def pi_tools(ctx: Context) -> list[Tool]:
    return [] if ctx.session.parent else build_parent_tools(ctx)


@hookimpl
def pi_withhold(kind: str, names: Sequence[str], ctx: Context) -> list[str] | None:
    """Withhold this plugin's skills while the `subagent` tool is inactive, so that they cost no tokens."""
    if kind == "skills" and SUBAGENT_TOOL not in ctx.active_tools:
        return ["pi-subagents", "council-mode"]
    return None


@hookimpl
def pi_commands(ctx: Context) -> list[Command]:
    return [] if ctx.session.parent else build_commands()


@hookimpl
async def pi_session(ctx: Context) -> AsyncIterator[None]:
    if not ctx.session.parent:
        await start_session(ctx)
        yield
        await close_session(ctx)


@hookimpl(trylast=True)
async def pi_tool_call(call: ToolCall, ctx: Context) -> Deny | None:
    return await check_tool_call(call, ctx)


@hookimpl(tryfirst=True)
async def pi_before_settle(message: AssistantMessage, ctx: Context) -> str | None:
    return await get_continuation(message, ctx)
