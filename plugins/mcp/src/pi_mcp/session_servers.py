"""The session lifecycle and tools of the servers from the user's `mcp.json` files."""

import contextlib
from collections.abc import AsyncIterator

from pi import Context, PiError, Tool
from pi_mcp.config import read_config
from pi_mcp.direct_tools import create_direct_tools
from pi_mcp.proxy import create_proxy_tool
from pi_mcp.resources import create_resource_tools
from pi_mcp.server_pool import ServerPool, attach_pool, get_pool
lazy from pi_mcp.token_store import TokenStore, get_login_secrets


@contextlib.asynccontextmanager
async def serve_configured_servers(ctx: Context) -> AsyncIterator[None]:
    def create_pool() -> ServerPool:
        config = read_config(ctx.workspace)
        for message in (*config.errors, *config.warnings):
            ctx.warn(message)
        pool = ServerPool(ctx, config.server_configs, is_proxy_enabled=not config.settings.disable_proxy_tool)
        _register_login_secrets(ctx, pool)
        for server in pool.servers.values():
            server.start_in_background()
        return pool

    async with attach_pool(ctx, create_pool):
        yield


def _register_login_secrets(ctx: Context, pool: ServerPool) -> None:
    for server in pool.servers.values():
        if server.config.uses_oauth:
            with contextlib.suppress(PiError):  # the first connection reports a corrupt file
                server.resolver.add_secrets(
                    *get_login_secrets(TokenStore(ctx, server.name, server.config, server.resolver).read_login())
                )


def create_tools(ctx: Context) -> list[Tool]:
    pool = get_pool(ctx)
    if not pool or not pool.visible_servers:
        return []
    tools = []
    if pool.is_proxy_enabled or any(server.metadata is None for server in pool.visible_servers):
        tools.append(create_proxy_tool(pool))
    return [*tools, *create_resource_tools(pool), *create_direct_tools(pool)]
