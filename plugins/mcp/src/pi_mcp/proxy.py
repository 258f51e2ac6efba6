"""The `mcp` proxy tool: one small declaration through which the model finds and calls any number of tools."""

import json
from collections.abc import Mapping
from typing import Any

from pi import Context, Effect, PiError, Tool, ToolResult, tool
from pi.utils import format_suggestion, truncate_text
from pi_mcp.direct_tools import call_bound_tool, create_tool_effect
from pi_mcp.resources import activate_resource_tools
from pi_mcp.server import Server
from pi_mcp.server_pool import ServerPool
from pi_mcp.tool_names import ToolBinding, get_tool_prefix
lazy from pi_mcp import formatting

_DESCRIPTION_PREFIX = (
    "MCP tools: find with search or server, see arguments with describe, call with tool and args. Servers: "
)
_EFFECTS_BY_PARAMETER = {
    "connect": "mcp_connect",
    "describe": "mcp_describe",
    "instructions": "mcp_describe",
    "search": "mcp_search",
    "server": "mcp_list",
}


def _find_matches(pool: ServerPool, name: str, server: str | None) -> list[ToolBinding]:
    """Return the tools whose local name is `name` or, if there are none, whose name on the server is."""
    bindings = [binding for binding in pool.bindings.values() if server in (None, binding.server)]
    if local_matches := [binding for binding in bindings if binding.name == name]:
        return local_matches
    return [binding for binding in bindings if name in (binding.tool.name, f"{binding.server}:{binding.tool.name}")]


def _find_candidate_servers(pool: ServerPool, name: str, server: str | None) -> list[Server]:
    servers = [candidate for candidate in pool.visible_servers if server in (None, candidate.name)]
    prefix_matches = []
    for candidate in servers:
        prefix = get_tool_prefix(candidate.name, candidate.config)
        if prefix and name.startswith(prefix):
            prefix_matches.append(candidate)
    return prefix_matches or servers


async def _resolve_tool(pool: ServerPool, name: str, server: str | None) -> ToolBinding:
    if not _find_matches(pool, name, server):
        servers = [pool.get_server(server)] if server else _find_candidate_servers(pool, name, None)
        if len(servers) == 1:
            await servers[0].connect()
        await pool.discover_metadata(servers)
    matches = _find_matches(pool, name, server)
    if len(matches) > 1:
        names = ", ".join(binding.name for binding in matches)
        raise PiError(f"Several servers have a tool {name!r}. Use one of {names}.")
    if not matches:
        hint = format_suggestion(name, pool.bindings) or " Use search to find one."
        raise PiError(f"There is no MCP tool {name!r}.{hint}")
    return matches[0]


def _get_effects(pool: ServerPool, args: Mapping[str, Any]) -> list[Effect]:
    name = args.get("tool")
    if not name:
        actions = (action for parameter, action in _EFFECTS_BY_PARAMETER.items() if args.get(parameter))
        return [Effect("mcp", next(actions, "mcp_status"))]
    matches = _find_matches(pool, name, args.get("server"))
    if len(matches) == 1:
        return [create_tool_effect(matches[0].server, matches[0].tool.name)]
    candidates = _find_candidate_servers(pool, name, args.get("server"))
    if len(candidates) == 1 and candidates[0].metadata is None:
        server = candidates[0]
        return [create_tool_effect(server.name, name.removeprefix(get_tool_prefix(server.name, server.config)))]
    return [Effect("mcp", "mcp_connect")]


async def _call_tool(pool: ServerPool, ctx: Context, name: str, server: str | None, args: dict[str, Any]) -> ToolResult:
    binding = await _resolve_tool(pool, name, server)
    if ctx.call and create_tool_effect(binding.server, binding.tool.name) not in ctx.call.effects:
        # The tool list was unknown when the gates ran, so they saw a guessed effect. Rerun them with the actual one.
        return await ctx.call_tool("mcp", tool=binding.name, args=args)
    return await call_bound_tool(pool, binding, args, ctx)


def _parse_args(args: dict[str, Any]) -> dict[str, Any]:
    text = args.get("args")
    if isinstance(text, str):
        try:
            return args | {"args": json.loads(text.strip() or "{}")}
        except ValueError as error:
            raise ValueError(f"`args` is not valid JSON: {error}") from None
    return args


def create_proxy_tool(pool: ServerPool) -> Tool:
    async def mcp(
        ctx: Context,
        search: str | None = None,
        server: str | None = None,
        describe: str | None = None,
        instructions: str | None = None,
        connect: str | None = None,
        tool: str | None = None,
        args: dict[str, Any] | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> ToolResult | str:
        if tool:
            return await _call_tool(pool, ctx, tool, server, args or {})
        if describe and not connect:
            return formatting.describe_tool(await _resolve_tool(pool, describe, server))
        server_name = connect or instructions or server
        if not server_name and not search:
            return formatting.format_status(pool, pool.visible_servers)
        servers = [pool.get_server(server_name)] if server_name else pool.visible_servers
        if connect or (server_name and servers[0].metadata is None):
            await servers[0].connect()
        await pool.discover_metadata(servers)
        if instructions and not connect:
            return (servers[0].metadata and servers[0].metadata.instructions) or f"{server_name} gives no instructions."
        if any(candidate.metadata and candidate.metadata.has_resources for candidate in servers):
            activate_resource_tools(ctx)
        return formatting.format_tools(pool, servers, search or "", max(0, offset or 0), max(0, limit or 0))

    server_labels = [
        f"{candidate.name} ({truncate_text(candidate.config.description, 100)})".removesuffix(" ()")
        for candidate in pool.visible_servers
    ]
    mcp.__doc__ = f"{_DESCRIPTION_PREFIX}{', '.join(server_labels)}"
    return tool(mcp, prepare=_parse_args, effects=lambda args: _get_effects(pool, args))
