"""The names of this plugin's tools, and the argument types of the `subagent` tool."""

from typing import Literal

from msgspec import Struct, field

ENABLE_TOOL = "subagents_enable"
SUBAGENT_TOOL = "subagent"
CONTACT_TOOL = "contact_supervisor"

Action = Literal["list", "status", "wait", "reply", "steer", "stop", "resume"]
ContextMode = Literal["fresh", "fork"]


class SubagentArguments(Struct, frozen=True, omit_defaults=True):
    """The arguments of a `subagent` call."""

    agent: str | None = None
    task: str | None = None
    background: bool | None = field(default=None, name="async")
    context: ContextMode | None = None
    model: str | None = None
    cwd: str | None = None
    worktree: bool = False
    action: Action | None = None
    id: str | None = None
    message: str | None = None
