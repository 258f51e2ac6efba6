"""The two resource tools.

Their schemas add tokens to every request, so they are inactive until a server has resources.
"""

import asyncio
from typing import Any

from pi import Content, Context, Effect, PiError, Tool, tool
from pi.utils import truncate_text
from pi_mcp.server import Server
from pi_mcp.server_pool import ServerPool
lazy from pi_mcp.content import convert_block

RESOURCE_TOOL_NAMES = ("list_mcp_resources", "read_mcp_resource")


def activate_resource_tools(ctx: Context) -> None:
    if all(name in ctx.all_tools and name not in ctx.active_tools for name in RESOURCE_TOOL_NAMES):
        ctx.activate(*RESOURCE_TOOL_NAMES)


def _format_resource(resource: dict[str, Any]) -> str:
    description = " ".join(f"{resource['name']}. {resource.get('description', '')}".split()).rstrip(".")
    return f"  {resource.get('uri') or resource['uriTemplate']}: {truncate_text(description, 200)}"


async def _format_server_resources(server: Server) -> str:
    if server.metadata is None:
        return f"{server.name}: {server.last_error or 'it is still starting.'}"
    resources = []
    try:
        if server.metadata.has_resources:
            resources = await server.request(lambda connection: connection.list_resources())
    except PiError as error:
        return str(error)
    # `ui://` resources are HTML pages for graphical clients.
    lines = [_format_resource(resource) for resource in resources if not resource.get("uri", "").startswith("ui://")]
    return "\n".join([f"{server.name}:", *lines]) if lines else f"{server.name}: no resources."


def create_resource_tools(pool: ServerPool) -> list[Tool]:
    def get_exposed_server(name: str) -> Server:
        server = pool.get_server(name)
        if server.config.exposure == "hidden":
            raise PiError(f"The resources of {name} are hidden.")
        return server

    async def list_mcp_resources(server: str | None = None) -> str:
        """List the resources of one MCP server, or of all."""
        if server:
            servers = [get_exposed_server(server)]
        else:
            servers = [candidate for candidate in pool.visible_servers if candidate.config.exposure != "hidden"]
        await pool.discover_metadata(servers)
        return "\n".join(await asyncio.gather(*map(_format_server_resources, servers))) or "There are no resources."

    async def read_mcp_resource(ctx: Context, server: str, uri: str) -> list[Content] | str:
        """Read a resource of an MCP server."""
        result = await get_exposed_server(server).request(lambda connection: connection.read_resource(uri))
        return [
            await asyncio.to_thread(convert_block, ctx, contents) for contents in result["contents"]
        ] or "It is empty."

    active = any(
        candidate.config.can_have_direct_tools and candidate.metadata and candidate.metadata.has_resources
        for candidate in pool.visible_servers
    )
    return [
        tool(list_mcp_resources, read_only=True, active=active, effects=lambda _: [Effect("mcp", "mcp_list")]),
        tool(
            read_mcp_resource,
            read_only=True,
            active=active,
            effects=lambda args: [Effect("mcp", f"{args['server']}:read_mcp_resource")],
        ),
    ]
