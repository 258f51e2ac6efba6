"""The local name of each MCP tool, and the route by which the model calls it."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from pi_mcp.metadata import RemoteTool
from pi_mcp.server_config import ServerConfig

Route = Literal["direct", "proxy", "hidden"]
MAX_NAME_LENGTH = 64
_RESERVED_NAMES = (
    "read",
    "bash",
    "edit",
    "write",
    "grep",
    "find",
    "ls",
    "mcp",
    "list_mcp_resources",
    "read_mcp_resource",
)


class ToolBinding(NamedTuple):
    """A server's tool with its local name and its route."""

    name: str
    server: str
    tool: RemoteTool
    route: Route


def get_tool_prefix(server: str, server_config: ServerConfig) -> str:
    short_name = re.sub(r"(?i)-?mcp$", "", server) or server
    prefixes = {"server": f"{server}_", "short": f"{short_name}_", "none": "", "mcp": f"mcp__{server}__"}
    return _sanitize_name(prefixes[server_config.tool_prefix], server_config)


def _sanitize_name(name: str, server_config: ServerConfig) -> str:
    """Replace invalid characters in `name`, as Pi does for the prefix `mcp` and pi-mcp-adapter does otherwise."""
    return re.sub(r"[^A-Za-z0-9_]" if server_config.tool_prefix == "mcp" else r"[^A-Za-z0-9_-]", "_", name)


def _get_preferred_name(server: str, server_config: ServerConfig, tool: str) -> str:
    prefix = get_tool_prefix(server, server_config)
    sanitized_name = _sanitize_name(tool, server_config)
    return sanitized_name if sanitized_name.startswith(prefix) and sanitized_name != prefix else prefix + sanitized_name


def select_route(server: str, server_config: ServerConfig, tool: str) -> Route:
    names = (tool, _get_preferred_name(server, server_config, tool))

    def matches_any(patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)

    if matches_any(server_config.exclude_tools) or (
        server_config.include_tools and not matches_any(server_config.include_tools)
    ):
        return "hidden"
    matching_exposures = (
        exposure for pattern, exposure in server_config.tool_exposure.items() if fnmatchcase(tool, pattern)
    )
    if exposure := server_config.tool_exposure.get(tool) or next(matching_exposures, server_config.exposure):
        return exposure if exposure in ("direct", "hidden") else "proxy"
    is_listed = isinstance(server_config.direct_tools, list) and matches_any(server_config.direct_tools)
    return "direct" if is_listed or server_config.direct_tools is True else "proxy"


def _is_declarable(tool: RemoteTool) -> bool:
    """Return whether all parameter names of `tool` are portable. Some providers reject a request otherwise."""
    properties = tool.input_schema.get("properties") or ()
    return all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in properties)


def bind_tools(servers: Iterable[tuple[str, ServerConfig, list[RemoteTool]]]) -> dict[str, ToolBinding]:
    """Return the tools that are not hidden, by unique name. A long or duplicate name gets a checksum suffix."""
    candidates = []
    for server, server_config, tools in servers:
        for tool in {tool.name: tool for tool in tools}.values():
            route = select_route(server, server_config, tool.name)
            if route == "hidden":
                continue
            if not _is_declarable(tool):
                route = "proxy"
            candidates.append(ToolBinding(_get_preferred_name(server, server_config, tool.name), server, tool, route))
    name_counts = Counter([*_RESERVED_NAMES, "", *(binding.name for binding in candidates)])
    bindings = {}
    for binding in candidates:
        name = binding.name
        checksum = 0
        is_duplicate = name_counts[name] > 1
        while len(name) > MAX_NAME_LENGTH or name in bindings or is_duplicate:
            checksum = zlib.crc32(f"{binding.server}:{binding.tool.name}".encode(errors="replace"), checksum)
            name = f"{binding.name[: MAX_NAME_LENGTH - 9]}_{checksum:08x}"
            is_duplicate = name in name_counts
        bindings[name] = binding._replace(name=name)
    return bindings
