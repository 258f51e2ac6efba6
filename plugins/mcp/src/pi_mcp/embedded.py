"""The API for plugins that define servers in code. No `mcp.json` is read or written, and there is no proxy tool."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from pi import Context, Tool
from pi.utils import convert_data
from pi_mcp.direct_tools import create_direct_tools
from pi_mcp.metadata import Metadata
from pi_mcp.server_config import McpSettings, normalize_dialect, parse_server_config
from pi_mcp.server_pool import ServerPool, attach_pool, get_pool

Json = Mapping[str, Any]


@contextlib.asynccontextmanager
async def serving(
    ctx: Context, servers: Mapping[str, Json], *, expected: Mapping[str, Sequence[Json]] | None = None
) -> AsyncIterator[None]:
    """Run `servers`, in the format of `mcpServers`, for the duration of the block. Use this in `pi_session`.

    `expected` maps a server name to tools, in `tools/list` format, that are declared until it first lists its own.
    """

    def create_pool() -> ServerPool:
        settings = McpSettings(direct_tools=True)
        source = f"The plugin {ctx.plugin}"
        server_configs = {
            name: parse_server_config(name, normalize_dialect(fields), settings, source)
            for name, fields in servers.items()
        }
        pool = ServerPool(ctx, server_configs)
        for name, server in pool.servers.items():
            if server.metadata is None and expected and name in expected:
                server.metadata = convert_data({"tools": expected[name]}, Metadata, source=source)
            server.start_in_background()
        return pool

    async with attach_pool(ctx, create_pool):
        yield


def tools(ctx: Context) -> list[Tool]:
    """Return the direct tools of this plugin's servers, for `pi_tools`."""
    pool = get_pool(ctx)
    return create_direct_tools(pool) if pool else []


def secrets(ctx: Context) -> set[str]:
    """Return the credentials in the configuration of this plugin's servers, for `pi_secrets`."""
    pool = get_pool(ctx)
    if not pool:
        return set()
    return {secret for server in pool.servers.values() for secret in server.resolver.secrets}
