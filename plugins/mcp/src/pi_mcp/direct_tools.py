"""Calls to a server's tools, and their declaration to the model as individual tools."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from pi import Context, Effect, Tool, ToolResult
from pi_mcp.resources import activate_resource_tools
from pi_mcp.server_pool import ServerPool
from pi_mcp.tool_names import ToolBinding
lazy from pi_mcp.content import convert_tool_result


def create_tool_effect(server: str, tool: str) -> Effect:
    return Effect("mcp", f"{server}:{tool}")


async def call_bound_tool(pool: ServerPool, binding: ToolBinding, args: Mapping[str, Any], ctx: Context) -> ToolResult:
    server = pool.get_server(binding.server)
    name = binding.tool.name
    result = await server.request(lambda connection: connection.call_tool(name, dict(args), ctx.progress))
    if any(block["type"] == "resource_link" for block in result["content"]):
        activate_resource_tools(ctx)
    return await asyncio.to_thread(convert_tool_result, ctx, server.name, name, result)


def _create_direct_tool(pool: ServerPool, binding: ToolBinding) -> Tool:
    schema = {key: value for key, value in binding.tool.input_schema.items() if key != "$schema"}
    return Tool(
        binding.name,
        binding.tool.description or f"{binding.tool.name}, from {binding.server}.",
        {"type": "object", "properties": {}} | schema,
        partial(call_bound_tool, pool, binding),
        read_only=binding.tool.annotations.get("readOnlyHint") is True,
        effects=lambda _: [create_tool_effect(binding.server, binding.tool.name)],
    )


def create_direct_tools(pool: ServerPool) -> list[Tool]:
    if not any(
        server.config.can_have_direct_tools for server in pool.visible_servers
    ):  # avoids reading the metadata caches
        return []
    return [_create_direct_tool(pool, binding) for binding in pool.bindings.values() if binding.route == "direct"]
