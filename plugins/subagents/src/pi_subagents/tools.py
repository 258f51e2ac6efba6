"""The definitions of the parent's two tools. `actions` implements them."""

from collections.abc import Mapping
from functools import partial
from typing import Any, get_args

import msgspec

from pi import Context, Effect, Tool
from pi_subagents.settings import get_settings
from pi_subagents.tool_schema import ENABLE_TOOL, SUBAGENT_TOOL, Action, ContextMode, SubagentArguments
lazy from pi_subagents.actions import enable_delegation, execute_action
lazy from pi_subagents.changes import map_to_project
lazy from pi_subagents.roles.role import RoleRegistry

_ENABLE_DESCRIPTION = "Switch on delegation to subagents, only when the user or the project's instructions ask for it."
_SUBAGENT_DESCRIPTION = (
    "Delegate, only when the user or the project's instructions ask for it. To launch, give agent and task; calls in "
    "one message run in parallel. To manage runs, give action. Only one agent that can write runs in a tree. Results "
    "and questions come to you by themselves, so do not poll. An agent that asks waits for your reply."
)
_SUBAGENT_PARAMETERS = {
    "agent": {"type": "string"},
    "task": {"type": "string", "description": "A brief that stands on its own"},
    "async": {"type": "boolean", "description": "Run in the background"},
    "context": {"type": "string", "enum": [*get_args(ContextMode)], "description": "fork copies this conversation"},
    "model": {"type": "string", "description": "provider/id[:thinking]"},
    "cwd": {"type": "string"},
    "worktree": {"type": "boolean", "description": "Give it its own Git worktree and branch"},
    "action": {
        "type": "string",
        "enum": [*get_args(Action)],
        "description": "list shows the agents; wait with no id is for all runs; resume continues an ended run",
    },
    "id": {"type": "string", "description": "A run, such as worker-1"},
    "message": {"type": "string", "description": "For reply, steer and resume"},
}


def build_parent_tools(ctx: Context) -> list[Tool]:
    """Return the `subagent` tool and, unless `toolActivation` is `eager`, the tool that activates it."""
    is_eager = get_settings(ctx).tool_activation == "eager"
    subagent_tool = Tool(
        SUBAGENT_TOOL,
        _SUBAGENT_DESCRIPTION,
        {"type": "object", "properties": _SUBAGENT_PARAMETERS},
        _run_subagent_tool,
        _validate_arguments,
        parallel=True,
        active=is_eager,
        effects=partial(_get_effects, ctx),
    )
    if is_eager:
        return [subagent_tool]
    empty_schema = {"type": "object", "properties": {}}
    return [Tool(ENABLE_TOOL, _ENABLE_DESCRIPTION, empty_schema, _run_enable_tool, read_only=True), subagent_tool]


def _validate_arguments(args: dict[str, Any]) -> dict[str, Any]:
    non_empty_args = {key: value for key, value in args.items() if value is not None and str(value).strip()}
    validated_args: dict[str, Any] = msgspec.to_builtins(
        msgspec.convert(non_empty_args, SubagentArguments, strict=False)
    )
    return validated_args


def _get_effects(ctx: Context, args: Mapping[str, Any]) -> list[Effect]:
    """Declare `cwd` as an effect of a launch, because gates may treat that directory as the child's project."""
    if "cwd" not in args or "agent" not in args or "action" in args:
        return []
    directory = map_to_project(ctx, ctx.resolve(args["cwd"]))
    role = RoleRegistry(ctx).get_role(args["agent"])
    return [Effect("write" if role.can_write(ctx) else "read", str(directory))]


async def _run_enable_tool(args: Mapping[str, Any], ctx: Context) -> str:
    return enable_delegation(ctx)


async def _run_subagent_tool(args: Mapping[str, Any], ctx: Context) -> object:
    return await execute_action(msgspec.convert(args, SubagentArguments), ctx)
