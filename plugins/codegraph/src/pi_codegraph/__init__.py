"""Code exploration through CodeGraph."""

import shutil
from collections.abc import AsyncIterator, Mapping
from typing import Any

from pi_mcp import embedded

from pi import Context, Effect, Tool, ToolResult, hookimpl, replace
lazy from pi_codegraph.access_filter import find_index_root, remove_denied_source

SERVER_CONFIG = {
    "command": "codegraph",
    "args": ["serve", "--mcp"],
    "lifecycle": "keep-alive",
    "toolPrefix": "none",
    "includeTools": ["codegraph_explore"],
    "env": {
        "DO_NOT_TRACK": "${DO_NOT_TRACK:-1}",
        "CODEGRAPH_NO_DAEMON": "${CODEGRAPH_NO_DAEMON:-1}",  # otherwise it starts a daemon that outlives pi
        "CODEGRAPH_EXPLORE_LINENUMS": "1",  # line numbers distinguish quoted source from other output
    },
}
EXPLORE_TOOL_SCHEMA = {
    "name": "codegraph_explore",
    "description": "Ask the project's code graph about symbols or a flow. Returns their source and who calls whom.",
    "inputSchema": {
        "properties": {
            "query": {"type": "string", "description": "Names of symbols or files, or a question"},
            "maxFiles": {"type": "number"},
            "projectPath": {"type": "string", "description": "The absolute path of another indexed project"},
        },
        "required": ["query"],
    },
}


@hookimpl
async def pi_session(ctx: Context) -> AsyncIterator[None]:
    if not shutil.which("codegraph"):
        ctx.warn("codegraph is not on PATH, so its tool is off. Install it with npm i -g @colbymchenry/codegraph.")
        return
    async with embedded.serving(ctx, {"codegraph": SERVER_CONFIG}, expected={"codegraph": [EXPLORE_TOOL_SCHEMA]}):
        yield


@hookimpl
def pi_tools(ctx: Context) -> list[Tool]:
    return [_add_read_checks(tool) for tool in embedded.tools(ctx)]


def _add_read_checks(tool: Tool) -> Tool:
    """Wrap `tool`, which returns source code, so that the gates also check its directory and each quoted file."""

    def get_effects(args: Mapping[str, Any]) -> list[Effect]:
        return [*tool.effects(args), Effect("read", _get_project_path(args))]

    async def run_and_filter(args: Mapping[str, Any], ctx: Context) -> ToolResult:
        result = await tool.run(args, ctx)
        assert isinstance(result, ToolResult)
        root = find_index_root(ctx.resolve(_get_project_path(args)))
        return replace(result, content=await remove_denied_source(ctx, result.text, root))

    return Tool(
        tool.name, tool.description, tool.schema.parameters, run_and_filter, read_only=True, effects=get_effects
    )


def _get_project_path(args: Mapping[str, Any]) -> str:
    return str(args.get("projectPath") or ".")
