"""Text formatting of servers and their tools, for the model and the user."""

import re
from collections.abc import Sequence

from pi.utils import encode_json, format_count, truncate_text
from pi_mcp.server import Server
from pi_mcp.server_pool import ServerPool
from pi_mcp.tool_names import ToolBinding

SEARCH_PAGE_SIZE = 12
LIST_PAGE_SIZE = 100


def format_status(pool: ServerPool, servers: Sequence[Server]) -> str:
    lines = []
    for server in servers:
        tool_count = sum(binding.server == server.name for binding in pool.bindings.values())
        tools_suffix = f", {format_count(tool_count, 'tool')}" if server.metadata and server.config.enabled else ""
        lines.append(f"{server.name}: {server.state}{tools_suffix}")
        if server.last_error and server.state != "connected":
            lines += [f"  {line}" for line in str(server.last_error).splitlines()]
    return "\n".join(lines) or "No MCP server is configured. Add one with pi mcp add."


def _score_match(words: list[str], binding: ToolBinding) -> tuple[int, int]:
    """Return how many of `words` occur in the tool's name or description, and how many in its name."""
    name = f"{binding.server} {binding.tool.name} {binding.name}".lower()
    text = f"{name} {binding.tool.description.lower()}"
    return sum(word in text for word in words), sum(word in name for word in words)


def _summarize_tool(binding: ToolBinding) -> str:
    schema = binding.tool.input_schema
    required = schema.get("required") or ()
    arguments = ", ".join(name if name in required else f"{name}?" for name in schema.get("properties") or ())
    summary = truncate_text(" ".join(binding.tool.description.strip().partition("\n\n")[0].split()), 160)
    return f"{binding.name}({arguments}): {summary}".removesuffix(": ")


def format_tools(pool: ServerPool, servers: Sequence[Server], query: str = "", offset: int = 0, limit: int = 0) -> str:
    """Return one page of the tools of `servers`. With a `query`, list only the matches, best first."""
    names = {server.name for server in servers}
    matches = [binding for binding in pool.bindings.values() if binding.server in names]
    if words := [word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", query.lower())]:
        scores = {binding.name: _score_match(words, binding) for binding in matches}
        matches = sorted(
            (binding for binding in matches if scores[binding.name][0]),
            key=lambda binding: scores[binding.name],
            reverse=True,
        )
    end = offset + (limit or (SEARCH_PAGE_SIZE if query else LIST_PAGE_SIZE))
    lines = [_summarize_tool(binding) for binding in matches[offset:end]] or ["No tools were found."]
    if end < len(matches):
        lines.append(f"[{len(matches) - end} more. For those, add offset={end}.]")
    resource_server_names = [server.name for server in servers if server.metadata and server.metadata.has_resources]
    if resource_server_names and not query:
        lines.append(f"[{', '.join(resource_server_names)} also has resources: see list_mcp_resources.]")
    if undiscovered_servers := [server for server in servers if server.metadata is None and server.config.enabled]:
        lines += ["The tools of these servers are not known yet:", format_status(pool, undiscovered_servers)]
    return "\n".join(lines)


def describe_tool(binding: ToolBinding) -> str:
    schema = encode_json(binding.tool.input_schema).decode()
    return f"{binding.name}, from {binding.server}\n{binding.tool.description.strip()}\nargs: {schema}"
