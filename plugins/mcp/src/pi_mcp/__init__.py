"""Tools from MCP servers. Other plugins run their own servers through `pi_mcp.embedded`."""

from collections.abc import AsyncIterator

from pi import Command, Context, Tool, hookimpl, is_builtin_disabled
from pi_mcp import embedded, session_servers
from pi_mcp.server_config import McpSettings
from pi_mcp.server_pool import get_pool
lazy from pi_mcp.commands import create_commands


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"mcp": McpSettings}


@hookimpl
async def pi_session(ctx: Context) -> AsyncIterator[None]:
    if not is_builtin_disabled(ctx.workspace, "mcp"):
        async with session_servers.serve_configured_servers(ctx):
            yield


@hookimpl
def pi_tools(ctx: Context) -> list[Tool]:
    return session_servers.create_tools(ctx)


@hookimpl
def pi_commands(ctx: Context) -> list[Command]:
    return create_commands(get_pool(ctx))


@hookimpl
def pi_secrets(ctx: Context) -> set[str]:
    return embedded.secrets(ctx)
